//! The shim's messages on stderr.

use std::fmt::Display;
use std::io::Write;

use super::sys;

/// Writes one line that starts with the program's name.
pub fn say(message: &dyn Display) {
    write_line("", message);
}

/// As `say`, on a call that succeeds. The line is a comment, so `iptables-save 2>&1` still restores.
pub fn say_as_comment(message: &dyn Display) {
    write_line("# ", message);
}

/// One write keeps the lines of parallel callers whole.
fn write_line(prefix: &str, message: &dyn Display) {
    let line = format!("{prefix}iptables-shim: {}\n", without_versions(&message.to_string()));
    // If stderr is closed or full, there is nowhere to report that, and the call must go on.
    sys::without_write_signals(|| _ = std::io::stderr().write(line.as_bytes()));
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
    fn only_version_like_text_is_rewritten() {
        assert_eq!(without_versions("/k3s/v1.34.2/v.1/1.2"), r"/k3s/v1\.34.2/v.1/1.2");
    }
}
