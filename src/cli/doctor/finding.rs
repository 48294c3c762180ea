//! What a check found, and the shell commands that fix it.

use std::fmt::Display;

use serde::{Serialize, Serializer};

use crate::backend::Backend;
use crate::tables::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Fail,
    Warn,
    Unknown,
    Ok,
    Skip,
}

impl Status {
    /// Worst first.
    pub const ALL: [Self; 5] = [Self::Fail, Self::Warn, Self::Unknown, Self::Ok, Self::Skip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Warn => "warn",
            Self::Unknown => "unknown",
            Self::Ok => "ok",
            Self::Skip => "skip",
        }
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Status,
    pub summary: String,
    /// A POSIX shell script. Steps that no command can take are comments.
    pub fix: String,
}

impl Finding {
    pub fn new(status: Status, summary: impl Into<String>) -> Self {
        Self { status, summary: summary.into(), fix: String::new() }
    }

    pub fn ok(summary: impl Into<String>) -> Self {
        Self::new(Status::Ok, summary)
    }

    pub fn skip(summary: impl Into<String>) -> Self {
        Self::new(Status::Skip, summary)
    }

    pub fn warn(summary: impl Into<String>) -> Self {
        Self::new(Status::Warn, summary)
    }

    pub fn fail(summary: impl Into<String>) -> Self {
        Self::new(Status::Fail, summary)
    }

    pub fn unknown(cause: impl Display) -> Self {
        Self::new(Status::Unknown, format!("could not probe: {cause}"))
    }

    pub fn note(self, comment: impl Display) -> Self {
        self.run([format!("# {comment}")])
    }

    pub fn run(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        for command in commands {
            self.fix += &command;
            self.fix.push('\n');
        }
        self
    }

    /// Commands that delete rules, which run only if `backup` has succeeded.
    pub fn run_after(self, backup: String, deletions: impl IntoIterator<Item = String>) -> Self {
        let chained: Vec<_> = [backup].into_iter().chain(deletions).collect();
        if chained.len() == 1 { self } else { self.run([chained.join(" &&\n  ")]) }
    }
}

/// The real command for one backend, whatever the plain name leads to.
pub fn iptables(family: Family, backend: Backend) -> String {
    format!("{}tables-{backend}", family.name())
}

pub fn backup(family: Family, backend: Backend) -> String {
    let iptables = iptables(family, backend);
    save(&format!("{iptables}-save"), &iptables)
}

/// Sends a command's output to a new file in the current directory, so that no backup spoils another.
pub fn save(command: &str, name: &str) -> String {
    format!("{command} > \"$(mktemp {name}.backup.XXXXXX)\"")
}

/// Sets a sysctl to 1, now and at every boot.
pub fn switch_on(sysctl: &str) -> [String; 2] {
    [
        format!("sysctl -w {sysctl}=1"),
        format!("echo '{sysctl} = 1' > /etc/sysctl.d/99-zz-{sysctl}.conf"),
    ]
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
        let octal: Vec<_> = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
        format!("\"$(printf '{}')\"", octal.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_name_back_as_one_word() {
        for name in [&b"cni0"[..], b"", b"a b", b"$(id);`id`", b"it's", b"*", b"\x1b[2J\xff%s'"] {
            let word = quote(name);
            assert!(word.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{word}");
            let script = format!("printf '<%s>' {word}");
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, [b"<", name, b">"].concat(), "{word}");
        }
    }
}
