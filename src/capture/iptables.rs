//! What only a real iptables can tell, such as its version.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, malformed};
use crate::exec::Program;
use crate::model::{Backend, Family, Tool};

pub struct ProgramOutput {
    pub succeeded: bool,
    /// Its stdout, and then its stderr.
    pub said: Vec<u8>,
}

impl ProgramOutput {
    pub fn mentions(&self, text: &str) -> bool {
        self.said.windows(text.len()).any(|window| window == text.as_bytes())
    }
}

/// Runs the very binary that a call through the shim would reach. The reply is a byte that is 1 for
/// success, and then what it said.
pub fn ask(
    machine: &Machine,
    backend: Backend,
    family: Family,
    arguments: &[&OsStr],
) -> Captured<ProgramOutput> {
    let name = format!("{}tables", family.name());
    let tool = Tool::all().find(|tool| tool.to_string() == name).unwrap_or(Tool::IPTABLES);
    let mut words = vec![backend.name().as_bytes(), name.as_bytes()];
    words.extend(arguments.iter().map(|argument| argument.as_bytes()));
    let subject = words.join(&0);
    let key = Key::about("run", &subject);
    let reply = machine.bytes(key, |live| {
        // A pipe, which `output` closes, since a bare root may have no /dev/null.
        let run =
            |program: Program| program.command().args(arguments).stdin(Stdio::piped()).output();
        let failure = |cause: String| [vec![0], cause.into()].concat();
        Ok(match Program::find(live.locator, tool, backend).map(run) {
            Ok(Ok(output)) => {
                [vec![output.status.success().into()], output.stdout, output.stderr].concat()
            }
            Ok(Err(error)) => failure(error.to_string()),
            Err(error) => failure(error.to_string()),
        })
    })?;
    let (&status, said) = reply.split_first().ok_or_else(|| malformed(key))?;
    Ok(ProgramOutput { succeeded: status == 1, said: said.into() })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u8, pub u8, pub u8);

/// The first iptables-nft to write some matches as native expressions, which older ones misread.
pub const NEW_ENCODING: Version = Version(1, 8, 8);

impl Version {
    /// Runs the real binary, which also shows that it can run. The error is what
    /// it said instead.
    pub fn by_asking(machine: &Machine, backend: Backend) -> Captured<Result<Self, Vec<u8>>> {
        let output = ask(machine, backend, Family::Ip, &["--version".as_ref()])?;
        Ok(Self::find_in(&output.said).filter(|_| output.succeeded).ok_or(output.said))
    }

    /// Reads it out of a binary of the host's, without running it.
    pub fn by_reading(machine: &Machine, binary: &Path) -> Captured<Option<Self>> {
        if !machine.status(binary)?.is_some_and(|status| status.is_file) {
            return Ok(None);
        }
        let keep = |bytes: &[u8]| {
            Self::find_in(bytes).map_or(Vec::new(), |found| found.to_string().into())
        };
        Ok(machine
            .file_part(binary, "iptables-version", keep)?
            .and_then(|kept| Self::find_in(&kept)))
    }

    /// The first word of the form `1.8.9` or `v1.8.9`.
    pub(super) fn find_in(bytes: &[u8]) -> Option<Self> {
        bytes.split(|byte| !byte.is_ascii_graphic()).find_map(|word| {
            let rest = word.strip_prefix(b"v").unwrap_or(word).strip_prefix(b"1.")?;
            let (minor, patch) = std::str::from_utf8(rest).ok()?.split_once('.')?;
            Some(Self(1, minor.parse().ok()?, patch.parse().ok()?))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_a_whole_word() {
        assert_eq!(Version::find_in(b"iptables v1.8.10 (nf_tables)\n"), Some(Version(1, 8, 10)));
        assert_eq!(
            Version::find_in(b"\0libz.so.1.2.3\x001.2.3.4\x001.8.9\0"),
            Some(Version(1, 8, 9))
        );
        assert_eq!(Version::find_in(b"11.8.9 1.8"), None);
    }
}
