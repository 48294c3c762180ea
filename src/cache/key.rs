//! What a cache file is valid for: this boot, this network namespace and this user.

use std::path::Path;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType};
use nix::sys::stat;

use super::directory::Directory;
use crate::os::sys::{self, SocketOption};
use crate::os::{self, files};

/// How many seconds two readings of the time of boot may differ by.
const CLOCK_SLACK: u64 = 2;

/// What a file's name has in the place of a boot ID that its writer could not see.
pub const NO_ID: &str = "unknown";

/// This boot, by the kernel's ID for it. gVisor and a /proc with `subset=pid` show none.
pub struct Boot(Option<String>);

impl Boot {
    pub fn read() -> os::Result<Self> {
        let path = Path::new("/proc/sys/kernel/random/boot_id");
        let mut id = [0; 36];
        let read = files::open(path).and_then(|file| nix::unistd::read(&file, &mut id));
        let whole = files::visible(path, read)? == Some(id.len());
        Ok(Self(std::str::from_utf8(&id).ok().filter(|_| whole).map(String::from)))
    }

    /// Enough of the ID to tell boots apart in a file's name.
    pub fn short_id(&self) -> &str {
        self.0.as_deref().and_then(|id| id.get(..8)).unwrap_or(NO_ID)
    }

    pub fn has_id(&self) -> bool {
        self.0.is_some()
    }

    /// `<ID>@<time of boot>`.
    pub fn stamp(&self) -> os::Result<String> {
        Ok(format!("{}@{}", self.0.as_deref().unwrap_or_default(), time_of_boot()?))
    }

    /// Whether a file in `directory` with this stamp was written in this boot. If its writer or the
    /// caller lacks the ID, being on a tmpfs shows that. Only on a disk is it left to the time of boot,
    /// which changes when the clock is set.
    pub fn wrote(&self, stamp: &str, directory: &Directory) -> os::Result<bool> {
        let (id, time) = stamp.split_once('@').unwrap_or((stamp, ""));
        Ok(match (&self.0, time.parse::<u64>()) {
            (Some(own), _) if !id.is_empty() => own == id,
            (_, Ok(_)) if directory.is_in_memory()? => true,
            (_, Ok(time)) => time.abs_diff(time_of_boot()?) <= CLOCK_SLACK,
            _ => false,
        })
    }
}

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn time_of_boot() -> os::Result<u64> {
    Ok(now().saturating_sub(os::uptime()?))
}

/// The caller's user ID as it is outside its user namespace. Every user is root inside their own,
/// and they may share /dev/shm.
pub fn user() -> os::Result<u64> {
    let own = u64::from(nix::unistd::geteuid().as_raw());
    let map = files::read("/proc/self/uid_map")?.unwrap_or_default();
    let number = |word| std::str::from_utf8(word).ok()?.parse::<u64>().ok();
    let outside = |row| {
        let mut numbers = files::words(row).map(number);
        let inside = numbers.next()??;
        let outside = numbers.next()??;
        let count = numbers.next()??;
        Some(outside + own.checked_sub(inside).filter(|&offset| offset < count)?)
    };
    Ok(files::lines(&map).find_map(outside).unwrap_or(own))
}

/// The caller's network namespace.
#[derive(Clone, Copy)]
pub struct Namespace {
    /// Never reused in a boot. Kernels before 5.14 have none, and there the inode number stands in.
    pub cookie: u64,
    /// The inode number, which a later namespace can get once this one has ended. `None` without /proc.
    pub inode: Option<u64>,
}

impl Namespace {
    /// `None` if nothing identifies it.
    pub fn read() -> os::Result<Option<Self>> {
        let path = Path::new("/proc/self/ns/net");
        let inode = files::visible(path, stat::stat(path))?.map(|status| status.st_ino as _);
        Ok(cookie()?.or(inode).map(|cookie| Self { cookie, inode }))
    }
}

fn cookie() -> os::Result<Option<u64>> {
    let open = |domain| socket::socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None);
    let mut cookie = [0; 8];
    // A socket of any family will do, and seccomp may forbid some.
    let asked = open(AddressFamily::Unix)
        .or_else(|_| open(AddressFamily::Inet))
        .or_else(|_| open(AddressFamily::Netlink))
        .and_then(|socket| sys::get_option(&socket, SocketOption::NamespaceCookie, &mut cookie));
    match asked {
        Ok(()) => Ok(Some(u64::from_ne_bytes(cookie))),
        Err(Errno::ENOPROTOOPT | Errno::EOPNOTSUPP) => Ok(None),
        Err(errno) => Err(os::Error::failed("identifying the network namespace", errno)),
    }
}
