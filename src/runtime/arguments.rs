//! What the wrapper needs to know of a command line of runc's or crun's. It passes all of it on.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The flags of either runtime whose value may be the next word, as far as a value could be mistaken
/// for the command or for a flag.
const FLAGS_WITH_A_VALUE: [&[u8]; 14] = [
    b"b",
    b"bundle",
    b"cgroup-manager",
    b"config",
    b"console-socket",
    b"criu",
    b"f",
    b"log",
    b"log-format",
    b"log-level",
    b"pid-file",
    b"preserve-fds",
    b"root",
    b"rootless",
];

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    /// The command makes a container from a bundle. A restored one must get the mounts that it had.
    pub creates: bool,
    /// Empty for the working directory.
    pub bundle: PathBuf,
    /// crun's `--config`.
    pub config: Option<PathBuf>,
    pub log: Option<PathBuf>,
    pub logs_json: bool,
}

impl Arguments {
    /// `words` are those after the program's name.
    pub fn parse<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut arguments = Self::default();
        while let Some(word) = words.next() {
            // runc takes a long flag after one dash too.
            let Some(flag) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else {
                // The first such word is the command, and the second the container's name.
                arguments.creates |= matches!(word, b"create" | b"run" | b"restore");
                if arguments.creates { continue } else { break }
            };
            let mut parts = flag.splitn(2, |&byte| byte == b'=');
            let name = parts.next().unwrap_or_default();
            if !FLAGS_WITH_A_VALUE.contains(&name) {
                continue;
            }
            let value = parts.next().or_else(|| words.next()).unwrap_or_default();
            let path = |value| PathBuf::from(OsStr::from_bytes(value));
            match name {
                b"b" | b"bundle" => arguments.bundle = path(value),
                b"f" | b"config" => arguments.config = Some(path(value)),
                // crun also takes `journald:NAME` and `syslog:NAME`.
                b"log" if value.starts_with(b"journald:") || value.starts_with(b"syslog:") => {}
                b"log" => arguments.log = Some(path(value.strip_prefix(b"file:").unwrap_or(value))),
                b"log-format" => arguments.logs_json = value == b"json",
                _ => {}
            }
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Arguments {
        Arguments::parse(line.split(' ').map(str::as_bytes))
    }

    #[test]
    fn the_bundle_and_the_log_are_found_however_they_are_given() {
        for line in [
            "--root /r --log /l --log-format json --systemd-cgroup create --bundle /b --pid-file /p id",
            "--log-format=json --log=file:/l --cgroup-manager disabled run -d -b /b id",
            "-log /l -log-format json --root run create id --bundle=/b",
        ] {
            let bundle = "/b".into();
            let log = Some("/l".into());
            let wanted = Arguments { creates: true, bundle, config: None, log, logs_json: true };
            assert_eq!(parse(line), wanted, "{line}");
        }
    }

    #[test]
    fn no_other_command_creates() {
        for line in ["exec id run", "--root create state id", "delete create", "--version", ""] {
            assert!(!parse(line).creates, "{line}");
        }
    }
}
