//! What only a real iptables can tell, such as its version.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::pipe2;
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, ReadError, binaries, malformed};
use crate::exec::Program;
use crate::model::{Backend, Family, Tool};

pub struct ProgramOutput {
    pub succeeded: bool,
    /// Its stdout and its stderr.
    pub said: Vec<u8>,
}

impl ProgramOutput {
    fn failure(cause: impl ToString) -> Self {
        Self { succeeded: false, said: cause.to_string().into() }
    }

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
        let output = match binaries::find(live.locator, tool, backend)? {
            Ok(program) => run(&program, arguments).map_err(|error| {
                let errno = Errno::try_from(error).unwrap_or(Errno::EIO);
                ReadError::refused(format!("running {tool}"), errno)
            })?,
            Err(error) => ProgramOutput::failure(error),
        };
        Ok([vec![output.succeeded.into()], output.said].concat())
    })?;
    let (&status, said) = reply.split_first().ok_or_else(|| malformed(key))?;
    Ok(ProgramOutput { succeeded: status == 1, said: said.into() })
}

/// A program that cannot be executed is an answer. A lack of memory or of descriptors here is not.
fn run(program: &Program, arguments: &[&OsStr]) -> io::Result<ProgramOutput> {
    // Not `Command::output`, which panics when a read fails.
    let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
    let mut command = program.command();
    // Its input is a pipe too, since a bare root may have no /dev/null.
    command.args(arguments).stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) if is_shortage(&error) => return Err(error),
        Err(error) => return Ok(ProgramOutput::failure(error)),
    };
    // The output ends only once this process has closed its own ends.
    drop(command);
    drop(child.stdin.take());
    let mut said = Vec::new();
    let reading = File::from(reader).read_to_end(&mut said);
    let status = child.wait()?;
    reading.map(|_| ProgramOutput { succeeded: status.success(), said })
}

fn is_shortage(error: &io::Error) -> bool {
    use libc::{EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    matches!(error.raw_os_error(), Some(EAGAIN | EMFILE | ENFILE | ENOBUFS | ENOMEM))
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
