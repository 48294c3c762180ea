//! The shim's messages on stderr.

use std::fmt::Display;
use std::io::Write;

use nix::sys::stat::{SFlag, fstat};

use super::{files, sys};

/// Writes one line that starts with the program's name.
pub fn say(message: &dyn Display) {
    write_line("", message);
}

/// As `say`, on a call that succeeds. The line is a comment, so `iptables-save 2>&1` still restores.
///
/// It is left out where stdout and stderr are one pipe. dockerd reads iptables so, and takes any output
/// for a failure.
pub fn say_as_comment(message: &dyn Display) {
    if !shares_a_pipe_with_stdout() {
        write_line("# ", message);
    }
}

fn shares_a_pipe_with_stdout() -> bool {
    let (Ok(stdout), Ok(stderr)) = (fstat(std::io::stdout()), fstat(std::io::stderr())) else {
        return false;
    };
    files::is_kind(&stderr, SFlag::S_IFIFO) && files::is_same(&stdout, &stderr)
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
