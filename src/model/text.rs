//! Turning untrusted bytes into text.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Escapes whatever is not plain text: control characters, direction marks and invalid UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' => text.push(character),
                _ => text.extend(character.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// As `printable`, for text that may have been through it: a backslash stays as it is.
pub fn one_line(text: &str) -> String {
    printable(text.as_bytes()).replace(r"\\", r"\")
}

pub fn path(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_bytes_are_escaped() {
        assert_eq!(printable(b"a\x1b[2J\n\xe9\"\\"), r#"a\u{1b}[2J\n\xe9"\\"#);
        assert_eq!(printable("café\u{202e}".as_bytes()), r"café\u{202e}");
    }
}
