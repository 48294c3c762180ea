//! The calls that have no safe wrapper. With `main.rs`, this is all of the project's `unsafe`.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;

use crate::tables::Family;

/// Socket options whose value is plain bytes, with no pointer for the kernel to follow.
#[derive(Clone, Copy)]
pub enum SocketOption {
    TableInfo(Family),
    TableEntries(Family),
    NamespaceCookie,
}

/// `getsockopt`, with `buffer` as both question and answer.
pub fn get_option(socket: &OwnedFd, option: SocketOption, buffer: &mut [u8]) -> nix::Result<()> {
    let level = |family| match family {
        Family::Ip => libc::IPPROTO_IP,
        Family::Ip6 => libc::IPPROTO_IPV6,
    };
    let (level, name) = match option {
        SocketOption::TableInfo(family) => (level(family), 64), // IPT_SO_GET_INFO
        SocketOption::TableEntries(family) => (level(family), 65), // IPT_SO_GET_ENTRIES
        SocketOption::NamespaceCookie => (libc::SOL_SOCKET, libc::SO_NETNS_COOKIE),
    };
    let mut length = libc::socklen_t::try_from(buffer.len()).map_err(|_| Errno::EOVERFLOW)?;
    // SAFETY: for these options the kernel touches at most `length` bytes of `buffer`.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, buffer.as_mut_ptr().cast(), &mut length)
    };
    Errno::result(result).map(drop)
}

/// The effective capabilities numbered 0 to 31, as a bit set.
pub fn effective_capabilities() -> nix::Result<u32> {
    // _LINUX_CAPABILITY_VERSION_3, and 0 for this process.
    let mut header: [u32; 2] = [0x2008_0522, 0];
    let mut sets: [u32; 6] = [0; 6];
    // SAFETY: version 3 takes a header of two words and fills two triples of words.
    let result = unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
    Errno::result(result).map(|_| sets[0])
}

/// The user namespace that owns `namespace`. EPERM if that is outside the caller's own.
pub fn owner_of(namespace: &OwnedFd) -> nix::Result<OwnedFd> {
    // SAFETY: this request takes no argument.
    let owner = Errno::result(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: it returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(owner) })
}

/// Whether exec raised this process's privileges, through file capabilities or set-uid.
pub fn is_elevated() -> bool {
    // SAFETY: getauxval has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The path that was given to exec. Unlike `argv[0]`, it has its directory after a search of PATH.
pub fn called_path() -> Option<&'static Path> {
    // SAFETY: getauxval has no preconditions.
    let pointer = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const c_char;
    // SAFETY: AT_EXECFN is a string on the initial stack, which lives as long as the process.
    let path = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(Path::new(OsStr::from_bytes(path.to_bytes())))
}
