//! What a cache is valid for: this boot and this network namespace.

use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType};
use nix::sys::stat;

use crate::error::{ProbeError, Probed};
use crate::files;
use crate::sys::{self, SocketOption};

/// `None` where /proc does not show it.
pub fn boot() -> Probed<Option<String>> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    let mut id = [0; 36];
    let read = files::open(path).and_then(|file| nix::unistd::read(&file, &mut id));
    let whole = files::visible(path, read)? == Some(id.len());
    Ok(std::str::from_utf8(&id).ok().filter(|_| whole).map(String::from))
}

/// The namespace's cookie, which is never reused in a boot. Kernels before 5.14 have none, and
/// there its inode number stands in, though a later namespace can get the same one.
pub fn namespace() -> Probed<Option<u64>> {
    let open = |domain| socket::socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None);
    let mut cookie = [0; 8];
    let asked = open(AddressFamily::Unix)
        .or_else(|_| open(AddressFamily::Inet))
        .and_then(|socket| sys::get_option(&socket, SocketOption::NamespaceCookie, &mut cookie));
    match asked {
        Ok(()) => Ok(Some(u64::from_ne_bytes(cookie))),
        Err(Errno::ENOPROTOOPT | Errno::EOPNOTSUPP) => {
            let path = Path::new("/proc/self/ns/net");
            Ok(files::visible(path, stat::stat(path))?.map(|status| status.st_ino as _))
        }
        Err(errno) => Err(ProbeError::failed("identifying the network namespace", errno)),
    }
}
