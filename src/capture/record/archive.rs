//! A capture's file: a gzipped tar archive of three members, in this order.
//!
//! | member | holds |
//! |---|---|
//! | `manifest.json` | the format's version, and the machine's byte order and word size |
//! | `index.json` | for each reply its key, the lengths of its parts, and how it ended |
//! | `replies` | the parts, one after another, as the kernel gave them |
//!
//! The file comes from strangers. It is read into memory within fixed limits, and never extracted.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tar::{Archive, Builder, Entries, Entry, Header};

use super::manifest::Manifest;
use super::{End, Error, Record, Reply};

const MANIFEST: &str = "manifest.json";
const INDEX: &str = "index.json";
const REPLIES: &str = "replies";

/// Several times what 100,000 of kube-proxy's rules take.
pub const LARGEST_UNPACKED: u64 = 512 << 20;
pub const LARGEST_INDEX: u64 = 32 << 20;
const LARGEST_MANIFEST: u64 = 64 << 10;
const LARGEST_REPLIES: u64 = LARGEST_UNPACKED - LARGEST_INDEX - 2 * LARGEST_MANIFEST;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A low level is quick, and rules repeat so much that it is enough.
const COMPRESSION: Compression = Compression::new(2);

#[derive(Serialize, Deserialize)]
struct IndexEntry {
    key: String,
    lengths: Vec<u32>,
    end: End,
}

impl Record {
    pub fn save(&self, file: impl Write) -> io::Result<()> {
        let mut compressed = BufWriter::new(GzEncoder::new(file, COMPRESSION));
        self.pack(&mut compressed)?;
        compressed.into_inner()?.finish().map(drop)
    }

    pub(super) fn pack(&self, tar: impl Write) -> io::Result<()> {
        let replies = self.replies.borrow();
        let index = Vec::from_iter(replies.iter().map(|(key, reply)| IndexEntry {
            key: key.clone(),
            lengths: reply.parts.iter().map(|part| part.len() as u32).collect(),
            end: reply.end.clone(),
        }));
        let index = serde_json::to_vec(&index)?;
        let manifest = serde_json::to_vec_pretty(&Manifest::new(self.has_visitors))?;
        let parts = || replies.values().flat_map(|reply| &reply.parts);
        let length = parts().map(|part| part.len() as u64).sum();
        if length > LARGEST_REPLIES || index.len() as u64 > LARGEST_INDEX {
            return Err(io::Error::other(Error::TooLarge));
        }

        let mut archive = Builder::new(tar);
        append(&mut archive, MANIFEST, manifest.len() as u64, &manifest[..])?;
        append(&mut archive, INDEX, index.len() as u64, &index[..])?;
        let joined = Joined { current: &[], later: parts().map(|part| &part[..]) };
        append(&mut archive, REPLIES, length, joined)?;
        archive.finish()
    }

    pub fn load(file: impl Read) -> Result<Self, Error> {
        let mut file = BufReader::new(file.take(LARGEST_UNPACKED));
        if !file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            return Err(Error::NotACapture);
        }
        Self::unpack(BufReader::new(GzDecoder::new(file)))
    }

    /// Reads the archive inside the compression.
    pub fn unpack(tar: impl Read) -> Result<Self, Error> {
        let mut archive = Archive::new(tar.take(LARGEST_UNPACKED));
        // Raw, or the library would read a member's extended name into memory, however long.
        let mut members = archive.entries()?.raw(true);
        let manifest = Manifest::parse(&read_member(&mut members, MANIFEST, LARGEST_MANIFEST)?)?;
        let index = read_member(&mut members, INDEX, LARGEST_INDEX)?;
        let index: Vec<IndexEntry> = serde_json::from_slice(&index)?;
        let mut data = next_member(&mut members, REPLIES, LARGEST_REPLIES)?;
        let lengths = index.iter().flat_map(|entry| &entry.lengths);
        if lengths.map(|&length| u64::from(length)).sum::<u64>() != data.size() {
            return Err(Error::Damaged);
        }

        let mut replies = BTreeMap::new();
        for IndexEntry { key, lengths, end } in index {
            let parts = lengths.into_iter().map(|length| read_exactly(&mut data, length.into()));
            let parts = parts.collect::<io::Result<_>>()?;
            let end = match end {
                End::Error(error) => End::Error(error.into_plain_text()),
                end => end,
            };
            replies.insert(key, Reply { parts, end }.into());
        }

        // gzip's checksum comes last. A later release may have put more members before it.
        let mut rest = archive.into_inner();
        io::copy(&mut rest, &mut io::sink())?;
        if rest.limit() == 0 {
            return Err(Error::TooLarge);
        }
        Ok(Self {
            replies: replies.into(),
            is_recording: false,
            has_visitors: manifest.has_visitors,
        })
    }
}

fn append(
    archive: &mut Builder<impl Write>,
    name: &str,
    length: u64,
    data: impl Read,
) -> io::Result<()> {
    let mut header = Header::new_ustar();
    header.set_size(length);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, data)
}

fn next_member<'a, R: Read>(
    members: &mut Entries<'a, R>,
    name: &str,
    limit: u64,
) -> Result<Entry<'a, R>, Error> {
    let member = members.next().ok_or(Error::Damaged)??;
    if *member.path_bytes() != *name.as_bytes() {
        return Err(if name == MANIFEST { Error::NotACapture } else { Error::Damaged });
    }
    if member.size() > limit { Err(Error::TooLarge) } else { Ok(member) }
}

fn read_member(
    members: &mut Entries<impl Read>,
    name: &str,
    limit: u64,
) -> Result<Box<[u8]>, Error> {
    let mut member = next_member(members, name, limit)?;
    let length = member.size();
    Ok(read_exactly(&mut member, length)?)
}

/// `length` has been held against a limit.
fn read_exactly(data: &mut impl Read, length: u64) -> io::Result<Box<[u8]>> {
    let mut bytes = vec![0; length as usize];
    data.read_exact(&mut bytes)?;
    Ok(bytes.into())
}

/// Reads slices one after another, so that they need not be copied into one.
struct Joined<'a, Slices> {
    current: &'a [u8],
    later: Slices,
}

impl<'a, Slices: Iterator<Item = &'a [u8]>> Read for Joined<'a, Slices> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.later.find(|slice| !slice.is_empty()).unwrap_or_default();
        }
        self.current.read(buffer)
    }
}
