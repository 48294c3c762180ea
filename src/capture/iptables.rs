//! What only a real iptables can tell, such as its version.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use crate::exec::{Locator, Program};
use crate::model::{Backend, Family, Tool};
use crate::os::files;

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

/// Runs the very binary that a call through the shim would reach.
pub fn ask(
    locator: &Locator,
    backend: Backend,
    family: Family,
    arguments: &[&OsStr],
) -> ProgramOutput {
    let name = format!("{}tables", family.name());
    let tool = Tool::all().find(|tool| tool.to_string() == name).unwrap_or(Tool::IPTABLES);
    // A pipe, which `output` closes, since a bare root may have no /dev/null.
    let run = |program: Program| program.command().args(arguments).stdin(Stdio::piped()).output();
    let (succeeded, said) = match Program::find(locator, tool, backend).map(run) {
        Ok(Ok(output)) => (output.status.success(), [output.stdout, output.stderr].concat()),
        Ok(Err(error)) => (false, error.to_string().into()),
        Err(error) => (false, error.to_string().into()),
    };
    ProgramOutput { succeeded, said }
}

/// Several times the size of a static xtables binary.
const LARGEST_BINARY: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8, pub u8, pub u8);

impl Version {
    /// Runs the real binary, which also shows that it can run. The error is what
    /// it said instead.
    pub fn by_asking(locator: &Locator, backend: Backend) -> Result<Self, Vec<u8>> {
        let answer = ask(locator, backend, Family::Ip, &["--version".as_ref()]);
        Self::find_in(&answer.said).filter(|_| answer.succeeded).ok_or(answer.said)
    }

    /// Reads it out of a binary of the host's, without running it.
    pub fn by_reading(binary: &Path) -> Option<Self> {
        let mut bytes = Vec::new();
        let file = std::fs::File::from(binary.is_file().then(|| files::open(binary))?.ok()?);
        file.take(LARGEST_BINARY).read_to_end(&mut bytes).ok()?;
        Self::find_in(&bytes)
    }

    /// The first word of the form `1.8.9` or `v1.8.9`.
    fn find_in(bytes: &[u8]) -> Option<Self> {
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
