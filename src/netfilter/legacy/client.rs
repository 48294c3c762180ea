//! The read-only requests that the shim makes of ip_tables and ip6_tables.
//!
//! Asking about a table that is not registered yet registers it, and loads its module. No request takes
//! the xtables lock, and a UDP socket carries them without CAP_NET_RAW.

use std::cell::Cell;
use std::mem::offset_of;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockProtocol, SockType};
use once_cell::unsync::OnceCell;

use super::blob::Shape;
use super::layout::{GetEntries, GetInfo};
use crate::model::{Family, Table};
use crate::netfilter::{ProbeError, Probed};
use crate::os::files;
use crate::os::sys::{self, SocketOption};

/// The kernel has refused to load a larger table since Linux 4.17.
const LARGEST_READABLE_TABLE: u32 = 512 << 20;

/// How often to start again when a table is replaced between the two requests.
const COPY_TRIES: usize = 20;

#[derive(Default)]
pub struct Client {
    /// gVisor answers only on a raw socket.
    pub is_for_gvisor: bool,
    pub(super) sockets: [OnceCell<OwnedFd>; 2],
    /// For each family, whether seccomp has refused its socket.
    pub is_forbidden: [Cell<bool>; 2],
}

pub struct Snapshot {
    pub shape: Shape,
    reply: Vec<u8>,
}

impl Snapshot {
    pub fn blob(&self) -> &[u8] {
        &self.reply[size_of::<GetEntries>()..]
    }

    #[cfg(feature = "cli")]
    pub fn into_blob(mut self) -> Vec<u8> {
        self.reply.drain(..size_of::<GetEntries>());
        self.reply
    }
}

fn failure(table: Table, errno: Errno) -> ProbeError {
    ProbeError::failed(format!("reading the legacy table {table}"), errno)
}

/// False for a kernel that was built without IPv6, or booted with `ipv6.disable=1`.
pub fn has_ipv6() -> Probed<bool> {
    Ok(files::exists("/proc/self/net/if_inet6")?)
}

impl Client {
    fn socket(&self, family: Family) -> nix::Result<&OwnedFd> {
        self.sockets[family as usize].get_or_try_init(|| {
            let domain = match family {
                Family::Ip => AddressFamily::Inet,
                Family::Ip6 => AddressFamily::Inet6,
            };
            let protocol = self.is_for_gvisor.then_some(SockProtocol::Raw);
            let kind = if self.is_for_gvisor { SockType::Raw } else { SockType::Datagram };
            socket::socket(domain, kind, SockFlag::SOCK_CLOEXEC, protocol)
        })
    }

    /// Whether seccomp forbids the family's sockets.
    pub fn is_refused(&self, family: Family) -> bool {
        self.socket(family).err() == Some(Errno::EAFNOSUPPORT)
    }

    /// `None` if the kernel has no such table, or the family's socket is forbidden.
    pub fn shape(&self, table: Table) -> Probed<Option<Shape>> {
        let family = table.family;
        // Without IPv6 its tables can still be listed, but nothing can use them, and
        // opening the socket would run modprobe.
        if family == Family::Ip6 && self.sockets[family as usize].get().is_none() && !has_ipv6()? {
            return Ok(None);
        }
        let mut info = [0; size_of::<GetInfo>()];
        info[..table.name.len()].copy_from_slice(table.name.as_bytes());
        let option = SocketOption::TableInfo(family);
        match self.socket(family).and_then(|socket| sys::get_option(socket, option, &mut info)) {
            Ok(()) => Shape::parse(&info).map(Some),
            Err(Errno::ENOENT) => Ok(None),
            Err(Errno::EAFNOSUPPORT) => {
                self.is_forbidden[family as usize].set(true);
                Ok(None)
            }
            Err(Errno::EINVAL | Errno::ENOPROTOOPT) if self.is_for_gvisor => Ok(None),
            Err(errno) => Err(failure(table, errno)),
        }
    }

    /// Asks for a match or a target, which loads it. ENOPROTOOPT if there is no ip_tables.
    #[cfg(feature = "cli")]
    pub fn extension(&self, family: Family, name: &str, is_target: bool) -> nix::Result<()> {
        // `xt_get_revision`: a name, and then the revision.
        let mut request = [0; 30];
        request[..name.len()].copy_from_slice(name.as_bytes());
        let option = SocketOption::Extension(family, is_target);
        sys::get_option(self.socket(family)?, option, &mut request)
    }

    /// Copies a table that last had `shape`, or the first `limit` bytes of one that is larger.
    pub fn copy(&self, table: Table, mut shape: Shape, limit: u32) -> Probed<Snapshot> {
        for _ in 0..COPY_TRIES {
            if shape.bytes > LARGEST_READABLE_TABLE {
                let what = format!("the legacy table {table}");
                let size = shape.bytes.into();
                let limit = LARGEST_READABLE_TABLE.into();
                return Err(ProbeError::too_large(what, size, limit, "bytes"));
            }
            match self.entries(table, shape.bytes, limit) {
                Ok(reply) => return Ok(Snapshot { shape, reply }),
                Err(Errno::EAGAIN) => {}
                Err(errno) => return Err(failure(table, errno)),
            }
            shape = self.shape(table)?.ok_or_else(|| failure(table, Errno::ENOENT))?;
        }
        Err(failure(table, Errno::EAGAIN))
    }

    /// The kernel wants the table's exact size, and answers EAGAIN if that has changed.
    fn entries(&self, table: Table, bytes: u32, limit: u32) -> nix::Result<Vec<u8>> {
        let whole = size_of::<GetEntries>() + bytes as usize;
        let wanted = size_of::<GetEntries>() + bytes.min(limit) as usize;
        let mut reply = Vec::new();
        reply.try_reserve_exact(wanted).map_err(|_| Errno::ENOMEM)?;
        reply.resize(wanted, 0);
        reply[..table.name.len()].copy_from_slice(table.name.as_bytes());
        reply[offset_of!(GetEntries, size)..][..4].copy_from_slice(&bytes.to_ne_bytes());
        let socket = self.socket(table.family)?;
        let option = SocketOption::TableEntries(table.family);
        match wanted == whole {
            true => sys::get_option(socket, option, &mut reply)?,
            false => sys::get_start_of_option(socket, option, &mut reply, whole)?,
        }
        Ok(reply)
    }
}
