//! Turning untrusted bytes into text, and the one way that the shim speaks on stderr.

use std::fmt::Display;
use std::io::Write;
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

pub fn path(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// Writes one line to stderr, in one call so that parallel callers' lines stay whole.
pub fn say(message: &dyn Display) {
    let line = format!("iptables-shim: {}\n", without_versions(&message.to_string()));
    // With stderr gone there is nowhere to report that.
    let _ = std::io::stderr().write(line.as_bytes());
}

/// Rewrites `v1.2` as `v1\.2`. kube-proxy takes the first such text, on stdout or stderr, for
/// iptables' version, and a path or a setting that we quote may hold one.
fn without_versions(message: &str) -> String {
    let mut text = String::new();
    for character in message.chars() {
        let before_digits = text.trim_end_matches(|c: char| c.is_ascii_digit());
        if character == '.' && before_digits.len() < text.len() && before_digits.ends_with('v') {
            text.push('\\');
        }
        text.push(character);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_bytes_are_escaped() {
        assert_eq!(printable(b"a\x1b[2J\n\xe9\"\\"), r#"a\u{1b}[2J\n\xe9"\\"#);
        assert_eq!(printable("café\u{202e}".as_bytes()), r"café\u{202e}");
    }

    #[test]
    fn only_version_like_text_is_rewritten() {
        assert_eq!(without_versions("/k3s/v1.34.2/v.1/1.2"), r"/k3s/v1\.34.2/v.1/1.2");
    }
}
