//! Telling a real binary from what may stand under its name.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::elf::{self, Elf, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Real,
    /// Any release of the shim.
    Shim,
    Script,
}

impl FileKind {
    /// ENOEXEC if the file is neither a script nor a whole ELF file.
    pub fn of(path: &Path) -> nix::Result<Self> {
        let file = elf::open(path)?;
        if file.read_at(0, 2)? == b"#!" {
            return Ok(Self::Script);
        }
        // The usual real binary is known by this library, which saves reading all of it.
        let libraries = Elf::parse(&file)?.libraries;
        if libraries.iter().any(|name| name.as_bytes().starts_with(b"libxtables")) {
            return Ok(Self::Real);
        }
        Ok(if file.holds(b"IPTABLES_SHIM_")? { Self::Shim } else { Self::Real })
    }
}

pub fn is_shim(path: &Path) -> bool {
    FileKind::of(path) == Ok(FileKind::Shim)
}
