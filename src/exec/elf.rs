//! As much of an ELF file as it takes to run it from another root.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::{SFlag, stat};
use nix::sys::uio::pread;

use super::{Unusable, Usable};
use crate::model::{bytes_at, until_nul};
use crate::os::files;

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
/// Far more than any header, table or name that is read here.
const LONGEST_READ: u64 = 64 << 10;
/// Enough for a library's name, though not for every run path.
const USUAL_STRING: u64 = 64;
const LONGEST_STRING: u64 = 4096;

/// A file's contents: the open file, or bytes in memory.
pub trait Source {
    /// Up to `length` bytes, and fewer at the end of the file.
    fn read_at(&self, offset: u64, length: u64) -> nix::Result<Vec<u8>>;

    /// Whether `text` is anywhere in the file.
    fn holds(&self, text: &[u8]) -> nix::Result<bool> {
        let mut offset = 0;
        loop {
            let piece = self.read_at(offset, LONGEST_READ)?;
            if piece.len() < text.len() {
                return Ok(false);
            }
            if piece.windows(text.len()).any(|window| window[0] == text[0] && window == text) {
                return Ok(true);
            }
            // The pieces overlap, in case the text lies across two.
            offset += (piece.len() - text.len() + 1) as u64;
        }
    }
}

impl Source for OwnedFd {
    fn read_at(&self, offset: u64, length: u64) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(LONGEST_READ) as usize];
        // pread refuses a range that ends past the largest offset.
        libc::off_t::try_from(offset.saturating_add(LONGEST_READ)).map_err(|_| Errno::ENOEXEC)?;
        let read = pread(self, &mut bytes, offset as libc::off_t)?;
        bytes.truncate(read);
        Ok(bytes)
    }
}

impl Source for &[u8] {
    fn read_at(&self, offset: u64, length: u64) -> nix::Result<Vec<u8>> {
        let rest = usize::try_from(offset).ok().and_then(|start| self.get(start..)).unwrap_or(&[]);
        Ok(rest[..rest.len().min(length.min(LONGEST_READ) as usize)].into())
    }
}

/// Opens only a regular file, since opening a device can have effects.
pub fn open(path: &Path) -> nix::Result<OwnedFd> {
    let is_regular = files::is_kind(&stat(path)?, SFlag::S_IFREG);
    if is_regular { files::open(path) } else { Err(Errno::ENOEXEC) }
}

#[derive(Default)]
pub struct Elf {
    /// Its word size and processor. A program and its libraries agree in these.
    pub architecture: (usize, u64),
    /// The dynamic loader, which a static program lacks.
    pub loader: Option<OsString>,
    pub libraries: Vec<OsString>,
    /// Where it asks the loader to search first.
    pub run_paths: Vec<OsString>,
}

struct Segment {
    kind: u32,
    offset: u64,
    address: u64,
    size: u64,
}

impl Segment {
    fn last_byte(&self) -> Option<u64> {
        Some(self.offset.saturating_add(self.size.checked_sub(1)?))
    }

    /// Where in the file `address` is, if this segment holds it.
    fn offset_of(&self, address: u64) -> Option<u64> {
        let inside = address.checked_sub(self.address).filter(|&inside| inside < self.size)?;
        self.offset.checked_add(inside)
    }
}

impl Elf {
    pub fn read(path: &Path) -> Usable<Self> {
        open(path).and_then(|file| Self::parse(&file)).map_err(Unusable::reading(path))
    }

    /// ENOEXEC if the file is not ELF, is cut short, or has damaged headers.
    pub fn parse(file: &impl Source) -> nix::Result<Self> {
        let header = file.read_at(0, 64)?;
        let word = match header.strip_prefix(b"\x7fELF") {
            Some([1, ..]) => 4,
            Some([2, ..]) => 8,
            _ => return Err(Errno::ENOEXEC),
        };
        // After the first 24 bytes come three words: the entry point and two offsets.
        let entry_size = number(&header, 30 + 3 * word, 2)?.max(1);
        let length = entry_size * number(&header, 32 + 3 * word, 2)?;
        let table = file.read_at(number(&header, 24 + word, word)?, length)?;
        let mut segments = Vec::new();
        for entry in table.chunks(entry_size as usize) {
            let [offset, address, size] = [1, 2, 4].map(|index| number(entry, index * word, word));
            let kind = number(entry, 0, 4)? as u32;
            segments.push(Segment { kind, offset: offset?, address: address?, size: size? });
        }
        // A program crashes when it touches a page that is mapped past the end of its file.
        let loaded = || segments.iter().filter(|segment| segment.kind == libc::PT_LOAD);
        let end = loaded().filter_map(Segment::last_byte).max().ok_or(Errno::ENOEXEC)?;
        if file.read_at(end, 1)?.is_empty() {
            return Err(Errno::ENOEXEC);
        }
        let segment = |kind| segments.iter().find(|segment| segment.kind == kind);
        let read = |segment: &Segment| file.read_at(segment.offset, segment.size);
        let contents = |kind| segment(kind).map_or(Ok(Vec::new()), read);
        let text = |bytes: &[u8]| OsStr::from_bytes(until_nul(bytes)).to_owned();

        let loader = Some(text(&contents(libc::PT_INTERP)?)).filter(|path| !path.is_empty());
        let architecture = (word, number(&header, 18, 2)?);
        let mut tags = Vec::new();
        for entry in contents(libc::PT_DYNAMIC)?.chunks_exact(2 * word) {
            tags.push((number(entry, 0, word)?, number(entry, word, word)?));
        }
        let strings = tags.iter().find(|&&(tag, _)| tag == DT_STRTAB).map(|&(_, address)| address);
        // Every dynamic file has strings. One that was not fully written has zeros in their place.
        if strings.is_none() && segment(libc::PT_DYNAMIC).is_some() {
            return Err(Errno::ENOEXEC);
        }
        let string = |index: u64| {
            let address = strings.ok_or(Errno::ENOEXEC)?.wrapping_add(index);
            let offset = loaded().find_map(|part| part.offset_of(address)).ok_or(Errno::ENOEXEC)?;
            let start = file.read_at(offset, USUAL_STRING)?;
            if start.contains(&0) { Ok(start) } else { file.read_at(offset, LONGEST_STRING) }
        };
        let mut elf = Self { architecture, loader, ..Self::default() };
        for &(tag, value) in &tags {
            match tag {
                DT_NEEDED => elf.libraries.push(text(&string(value)?)),
                DT_RPATH | DT_RUNPATH => {
                    let list = string(value)?;
                    elf.run_paths.extend(until_nul(&list).split(|&byte| byte == b':').map(text));
                }
                _ => {}
            }
        }
        Ok(elf)
    }
}

/// A number of 2, 4 or 8 bytes, in this machine's byte order.
fn number(bytes: &[u8], offset: usize, size: usize) -> nix::Result<u64> {
    let number = match size {
        2 => bytes_at(bytes, offset).map(u16::from_ne_bytes).map(u64::from),
        4 => bytes_at(bytes, offset).map(u32::from_ne_bytes).map(u64::from),
        _ => bytes_at(bytes, offset).map(u64::from_ne_bytes),
    };
    number.ok_or(Errno::ENOEXEC)
}
