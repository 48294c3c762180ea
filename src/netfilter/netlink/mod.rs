//! Requests and replies over a netlink socket.

mod wire;

use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

use super::{ProbeError, Probed};
use crate::model::bytes_at;
use crate::os::{self, sys};
pub use wire::*;

const REQUEST: u16 = libc::NLM_F_REQUEST as u16;
const ACKNOWLEDGE: u16 = libc::NLM_F_ACK as u16;
const DUMP: u16 = libc::NLM_F_DUMP as u16;
const INTERRUPTED: u16 = libc::NLM_F_DUMP_INTR as u16;
const ERROR: u16 = libc::NLMSG_ERROR as u16;
const DONE: u16 = libc::NLMSG_DONE as u16;

/// The kernel sizes each part of a dump to the reader's buffer, and starts each part by walking past
/// the earlier ones. So a small buffer suits a dump that stops early, and a large one a whole dump.
const SMALL_BUFFER: usize = 8 << 10;
const LARGE_BUFFER: usize = 32 << 10;

/// The kernel's answer, or the error number that it sent as one.
pub type Reply<T> = Result<T, Errno>;

/// Takes the body of each reply, and may break off a dump.
type Reader<'a> = &'a mut dyn FnMut(&[u8]) -> Probed<ControlFlow<()>>;

#[derive(Default)]
pub struct Netlink {
    protocol: Option<SockProtocol>,
    /// Opened on first use and kept, because closing one waits out a running nf_tables commit.
    socket: Option<OwnedFd>,
    sequence: u32,
    /// Empty until `widen`.
    buffer: Vec<u8>,
    /// A change came in the middle of the last dump. The kernel resumes by position, so such a dump
    /// may have repeated or skipped objects.
    pub was_interrupted: bool,
    /// The kernel heeds the filters in a request for a dump, which it would otherwise ignore.
    pub is_strict: bool,
}

/// A whole dump, on a socket of its own. `parse` gives the objects in one message, and `what` names
/// the dump in an error.
pub fn list<T: IntoIterator>(
    protocol: SockProtocol,
    kind: u16,
    request: &[u8],
    what: &str,
    parse: impl Fn(&[u8]) -> Probed<T>,
) -> Probed<Vec<T::Item>> {
    let mut netlink = Netlink::new(protocol);
    netlink.widen();
    Ok(netlink.collect(kind, request, parse)?.map_err(os::failed(what))?)
}

impl Netlink {
    pub fn new(protocol: SockProtocol) -> Self {
        Self { protocol: Some(protocol), ..Self::default() }
    }

    /// Prepares for long dumps.
    pub fn widen(&mut self) {
        self.buffer.resize(LARGE_BUFFER, 0);
    }

    /// Asks for one object.
    pub fn get(&mut self, kind: u16, body: &[u8]) -> Probed<Reply<Vec<u8>>> {
        let mut object = Vec::new();
        let end = self.ask(&[(kind, body)], 0, &mut |reply| {
            object = reply.to_vec();
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(end.map(|()| object))
    }

    /// Folds the objects of a dump into a `T`, until they end or `add` breaks off. A dump that a
    /// change interrupts still ends, and it is for the caller to read again if that matters.
    pub fn dump<T: Default>(
        &mut self,
        kind: u16,
        body: &[u8],
        mut add: impl FnMut(&mut T, &[u8]) -> Probed<ControlFlow<()>>,
    ) -> Probed<Reply<T>> {
        let mut sum = T::default();
        let end = self.ask(&[(kind, body)], DUMP, &mut |reply| add(&mut sum, reply))?;
        Ok(end.map(|()| sum))
    }

    /// A whole dump. `parse` gives the objects in one message.
    pub fn collect<T: IntoIterator>(
        &mut self,
        kind: u16,
        body: &[u8],
        mut parse: impl FnMut(&[u8]) -> Probed<T>,
    ) -> Probed<Reply<Vec<T::Item>>> {
        self.dump(kind, body, |all: &mut Vec<_>, reply| {
            all.extend(parse(reply)?);
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Sends messages in one datagram, and gives the first error that the kernel has for them.
    pub fn try_batch(&mut self, messages: &[(u16, Vec<u8>)]) -> Probed<Reply<()>> {
        let messages: Vec<_> = messages.iter().map(|(kind, body)| (*kind, &body[..])).collect();
        let end = self.ask(&messages, ACKNOWLEDGE, &mut |_| Err(MALFORMED))?;
        // There may be an error for each message, and only the first has been read.
        self.socket = None;
        Ok(end)
    }

    /// Sends messages, the last of them with `flags`, and reads the answer.
    fn ask(&mut self, messages: &[(u16, &[u8])], flags: u16, each: Reader) -> Probed<Reply<()>> {
        let socket = match self.socket.take().map_or_else(|| self.open(), Ok) {
            Ok(socket) => socket,
            // The kernel lacks this protocol, or seccomp forbids netlink. The caller can act on either.
            Err(errno @ (Errno::EPROTONOSUPPORT | Errno::EAFNOSUPPORT)) => return Ok(Err(errno)),
            // The kernel is too old for strict checking.
            Err(errno @ Errno::ENOPROTOOPT) if self.is_strict => return Ok(Err(errno)),
            Err(errno) => return Err(ProbeError::failed("opening a netlink socket", errno)),
        };
        self.sequence = self.sequence.wrapping_add(1);
        self.was_interrupted = false;
        let mut request = Vec::new();
        for (index, &(kind, body)) in messages.iter().enumerate() {
            let flags = if index + 1 == messages.len() { REQUEST | flags } else { REQUEST };
            request.extend(Message { kind, flags, sequence: self.sequence, body }.to_bytes());
        }
        let sent = socket::send(socket.as_raw_fd(), &request, MsgFlags::empty());
        sent.map_err(os::failed("sending a netlink request"))?;
        self.receive(socket, flags & DUMP != 0, each)
    }

    fn open(&self) -> nix::Result<OwnedFd> {
        // Without flags: musl would try again without them when the protocol is missing, and each
        // try runs modprobe.
        let flags = SockFlag::empty();
        let socket = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, self.protocol)?;
        if self.is_strict {
            sys::check_netlink_strictly(&socket)?;
        }
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(|_| socket)
    }

    /// Keeps the socket only if the answer is read to its end. With replies left unread, it is of no more use.
    fn receive(&mut self, socket: OwnedFd, is_dump: bool, each: Reader) -> Probed<Reply<()>> {
        // On the heap, musl would map and unmap memory for it, which a usual call would notice.
        let mut small = [0; SMALL_BUFFER];
        let buffer = if self.buffer.is_empty() { &mut small[..] } else { &mut self.buffer };
        loop {
            // With MSG_TRUNC, a datagram that did not fit reports its full length. The kernel
            // queues each reply before send or recv returns, so there is never cause to wait.
            let flags = MsgFlags::MSG_TRUNC | MsgFlags::MSG_DONTWAIT;
            let received = socket::recv(socket.as_raw_fd(), buffer, flags);
            let length = received.map_err(os::failed("receiving a netlink reply"))?;
            let datagram = buffer.get(..length).filter(|_| length > 0).ok_or(MALFORMED)?;
            for message in wire::messages(datagram) {
                let message = message?;
                if message.sequence != self.sequence {
                    return Err(MALFORMED);
                }
                self.was_interrupted |= message.flags & INTERRUPTED != 0;
                if matches!(message.kind, ERROR | DONE) {
                    let code = i32::from_ne_bytes(bytes_at(message.body, 0).ok_or(MALFORMED)?);
                    let errno = Errno::from_raw(code.wrapping_neg());
                    self.socket = Some(socket);
                    return Ok(if code < 0 { Err(errno) } else { Ok(()) });
                }
                if each(message.body)?.is_break() {
                    return Ok(Ok(()));
                }
                if !is_dump {
                    self.socket = Some(socket);
                    return Ok(Ok(()));
                }
            }
        }
    }
}
