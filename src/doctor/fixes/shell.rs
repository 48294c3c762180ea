//! Pieces of the shell scripts that fixes are made of.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::model::{Backend, Family};
use crate::ruleset::TableRules;

/// The real command for one backend, whatever the plain name leads to.
pub fn iptables(family: Family, backend: Backend) -> String {
    format!("{}tables-{backend}", family.name())
}

/// The command and options that change one of iptables' tables.
pub fn in_table(table: &TableRules) -> String {
    format!("{}tables-{} -w -t {}", table.family_name(), table.backend, quote(&table.name))
}

/// Saves a backend's rules to a new file in the current directory, so that no backup overwrites another.
pub fn backup(family: Family, backend: Backend) -> String {
    let iptables = iptables(family, backend);
    format!("{iptables}-save > \"$(mktemp {iptables}.backup.XXXXXX)\"")
}

/// Sets a sysctl, now and at every boot.
pub fn set_sysctl(sysctl: &str, value: u64) -> [String; 2] {
    let lasting = format!("echo '{sysctl} = {value}' > /etc/sysctl.d/99-zz-{sysctl}.conf");
    [format!("sysctl -w {sysctl}={value}"), lasting]
}

pub fn quote_path(path: &Path) -> String {
    quote(path.as_os_str().as_bytes())
}

/// One shell word, in printable ASCII, that stands for exactly these bytes.
pub fn quote(bytes: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+./".contains(byte);
    let text = String::from_utf8_lossy(bytes);
    if !bytes.is_empty() && bytes.iter().all(is_plain) {
        text.into()
    } else if bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        // A command substitution loses its final newlines. A shell starts with one at the end of IFS.
        let newlines = bytes.iter().rev().take_while(|&&byte| byte == b'\n').count();
        let before = &bytes[..bytes.len() - newlines];
        let octal = String::from_iter(before.iter().map(|byte| format!("\\{byte:03o}")));
        format!("\"$(printf '{octal}'){}\"", "${IFS#??}".repeat(newlines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_name_back_as_one_word() {
        let plain = [&b"cni0"[..], b"", b"a b", b"$(id);`id`", b"it's", b"*"];
        for name in plain.into_iter().chain([&b"\x1b[2J\xff%s'"[..], b"a\nb\n\n", b"\n"]) {
            let word = quote(name);
            assert!(word.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{word}");
            let script = format!("printf '<%s>' {word}");
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, [b"<", name, b">"].concat(), "{word}");
        }
    }
}
