//! The calls that have no safe wrapper. With `main.rs`, this is all of the project's `unsafe`.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, ProtFlags};

use crate::model::Family;

/// Socket options whose value is plain bytes, with no pointer for the kernel to follow.
#[derive(Clone, Copy)]
pub enum SocketOption {
    TableInfo(Family),
    TableEntries(Family),
    NamespaceCookie,
    #[cfg(feature = "cli")]
    Extension(Family, bool),
}

impl SocketOption {
    /// # Safety
    ///
    /// The kernel may read and write `length` bytes at `buffer`, so nothing else may be using them.
    unsafe fn get(self, socket: &OwnedFd, buffer: *mut c_void, length: usize) -> nix::Result<()> {
        let level = |family| match family {
            Family::Ip => libc::IPPROTO_IP,
            Family::Ip6 => libc::IPPROTO_IPV6,
        };
        let (level, name) = match self {
            Self::TableInfo(family) => (level(family), 64), // IPT_SO_GET_INFO
            Self::TableEntries(family) => (level(family), 65), // IPT_SO_GET_ENTRIES
            Self::NamespaceCookie => (libc::SOL_SOCKET, libc::SO_NETNS_COOKIE),
            #[cfg(feature = "cli")]
            Self::Extension(family, is_target) => {
                // IPT_SO_GET_REVISION_MATCH and IP6T_SO_GET_REVISION_MATCH. Each one's _TARGET comes next.
                let of_match = if family == Family::Ip { 66 } else { 68 };
                (level(family), of_match + i32::from(is_target))
            }
        };
        let mut length = libc::socklen_t::try_from(length).map_err(|_| Errno::EOVERFLOW)?;
        // SAFETY: for these options the kernel touches at most `length` bytes of `buffer`.
        let result =
            unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, buffer, &mut length) };
        Errno::result(result).map(drop)
    }
}

/// `getsockopt`, with `buffer` as both question and answer.
pub fn get_option(socket: &OwnedFd, option: SocketOption, buffer: &mut [u8]) -> nix::Result<()> {
    // SAFETY: the buffer is borrowed exclusively, and has this length.
    unsafe { option.get(socket, buffer.as_mut_ptr().cast(), buffer.len()) }
}

/// Sets `NETLINK_GET_STRICT_CHK`, which Linux has had since 4.20.
pub fn check_netlink_strictly(socket: &OwnedFd) -> nix::Result<()> {
    let level = libc::SOL_NETLINK;
    let name = libc::NETLINK_GET_STRICT_CHK;
    let on: *const i32 = &1;
    // SAFETY: the kernel reads the four bytes of `on`.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, on.cast(), 4) };
    Errno::result(result).map(drop)
}

/// As `get_option`, for an answer of `length` bytes of which `buffer` takes only the start.
///
/// The kernel insists on room for all of it, but writes in order and stops at the first page that
/// it cannot write. So the rest of the room is inaccessible, and costs no memory.
pub fn get_start_of_option(
    socket: &OwnedFd,
    option: SocketOption,
    buffer: &mut [u8],
    length: usize,
) -> nix::Result<()> {
    let room = NonZeroUsize::new(length.max(buffer.len())).ok_or(Errno::EINVAL)?;
    let writable = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the mapping is new, is `room` bytes long, and is used only here. Its first
    // `buffer.len()` bytes are touched only once they are accessible.
    unsafe {
        let start = mman::mmap_anonymous(None, room, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
        let result = mman::mprotect(start, buffer.len(), writable).and_then(|()| {
            let bytes: *mut u8 = start.as_ptr().cast();
            bytes.copy_from(buffer.as_ptr(), buffer.len());
            let result = option.get(socket, start.as_ptr(), length);
            bytes.copy_to(buffer.as_mut_ptr(), buffer.len());
            if result == Err(Errno::EFAULT) { Ok(()) } else { result }
        });
        result.and(mman::munmap(start, room.get()))
    }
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

/// How many BPF programs one of an interface's tcx or netkit hooks has.
#[cfg(feature = "cli")]
pub fn attached_programs(interface: u32, hook: u32) -> nix::Result<u32> {
    const BPF_PROG_QUERY: libc::c_long = 16;
    let mut query: [u32; 16] = [0; 16];
    query[..2].copy_from_slice(&[interface, hook]);
    // SAFETY: the query's pointers are null, so the kernel writes only within these 64 bytes.
    let result = unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, query.as_mut_ptr(), 64) };
    Errno::result(result).map(|_| query[6])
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

/// `AT_EXECFN`: the path that was given to exec. Unlike `argv[0]`, it has its directory after a search
/// of PATH. When the shim runs as a script's interpreter, it is the script's path.
pub fn exec_path() -> Option<&'static Path> {
    // SAFETY: getauxval has no preconditions.
    let pointer = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const c_char;
    // SAFETY: AT_EXECFN is a string on the initial stack, which lives as long as the process.
    let path = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(Path::new(OsStr::from_bytes(path.to_bytes())))
}

/// The environment byte for byte. `std::env` would leave out an entry that has no `=`.
pub fn environment() -> impl Iterator<Item = &'static CStr> {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: `environ` is a null-terminated array of strings that live as long as the process.
    // The shim never changes its environment, and `map_while` stops at the null.
    (0..).map_while(|index| unsafe {
        let entry = *environ.add(index);
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    })
}

/// Runs `write` while a closed pipe or a file at its size limit gives an error, and not a fatal signal.
pub fn without_write_signals(write: impl FnOnce()) {
    // SAFETY: the shim installs no handler, so each action is the default or to ignore the signal.
    let set = |signal, action| (signal, unsafe { libc::signal(signal, action) });
    let actions = [libc::SIGPIPE, libc::SIGXFSZ].map(|signal| set(signal, libc::SIG_IGN));
    write();
    for (signal, action) in actions {
        set(signal, action);
    }
}

/// Undoes a caller's ignoring of SIGCHLD, under which no child can be waited for.
#[cfg(feature = "cli")]
pub fn restore_sigchld() {
    // SAFETY: the default action runs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}
