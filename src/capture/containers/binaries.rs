//! Telling what a container's file is, without running it.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use memchr::memmem;

use super::Version;
use super::facts::Real;
use crate::exec::elf::{Elf, Source};
use crate::model::Backend;
use crate::runtime::tree::{Entry, FileId, LARGEST_FILE};

/// Every release of the shim holds the names of its variables.
const SHIM_MARKER: &[u8] = b"IPTABLES_SHIM_";
const PIECE: u64 = 64 << 10;
/// Pieces overlap by more than the marker or a version takes.
const OVERLAP: u64 = 32;

#[derive(Clone, Copy)]
pub enum Kind {
    Real(Real),
    Shim,
    Wrappers,
    Script,
    Unrecognized,
}

/// Reads each file once, though it may be mounted into hundreds of containers.
#[derive(Default)]
pub struct Binaries(HashMap<FileId, Kind>);

impl Binaries {
    pub fn kind(&mut self, entry: &Entry) -> io::Result<Kind> {
        if let Some(&kind) = self.0.get(&entry.id()) {
            return Ok(kind);
        }
        let kind = examine(entry)?;
        self.0.insert(entry.id(), kind);
        Ok(kind)
    }
}

/// The contents come before the name: the shim is mounted over real binaries' names, and `COPY` in a
/// Dockerfile turns a link into a file named `iptables`.
fn examine(entry: &Entry) -> io::Result<Kind> {
    let file = OwnedFd::from(entry.open()?);
    let is_wrappers = entry.path.ends_with("iptables-wrapper");
    if file.read_at(0, 2)? == b"#!" {
        return Ok(if is_wrappers { Kind::Wrappers } else { Kind::Script });
    }
    let Ok(Elf { libraries, .. }) = Elf::parse(&file) else { return Ok(Kind::Unrecognized) };
    let needs = |prefix: &[u8]| libraries.iter().any(|name| name.as_bytes().starts_with(prefix));
    let backend = if needs(b"libxtables") && needs(b"libnftnl") {
        Backend::Nft
    } else if needs(b"libip4tc") || needs(b"libip6tc") {
        Backend::Legacy
    } else if search(&file, |piece| memmem::find(piece, SHIM_MARKER))?.is_some() {
        return Ok(Kind::Shim);
    } else if let Some(backend) = Backend::of_binary(&entry.path) {
        backend
    } else {
        return Ok(if is_wrappers { Kind::Wrappers } else { Kind::Unrecognized });
    };
    let version = if backend == Backend::Nft { search(&file, version_in)? } else { None };
    let ignores_lock_variable = backend == Backend::Legacy
        && search(&file, |piece| memmem::find(piece, b"XTABLES_LOCKFILE"))?.is_none();
    Ok(Kind::Real(Real { backend, version, ignores_lock_variable }))
}

/// The first thing that `find` sees in a piece of the file.
fn search<T>(file: &OwnedFd, find: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
    for offset in (0..LARGEST_FILE).step_by((PIECE - OVERLAP) as usize) {
        let piece = file.read_at(offset, PIECE)?;
        let found = find(&piece);
        if found.is_some() || (piece.len() as u64) < PIECE {
            return Ok(found);
        }
    }
    Ok(None)
}

/// iptables holds its version as a C string of its own, such as `1.8.9` or `1.8.9 (nf_tables)`.
fn version_in(piece: &[u8]) -> Option<Version> {
    memmem::find_iter(piece, b"\x001.").find_map(|start| {
        let rest = &piece[start + 1..];
        Version::find_in(&rest[..rest.iter().position(|byte| !byte.is_ascii_graphic())?])
    })
}
