//! Netlink requests. Each part of a reply is the body of one message.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use super::{Captured, Key, Live, Machine, ReadError, Sink};
use crate::netfilter::Probed;
use crate::netfilter::netlink::{MALFORMED, Netlink, Reply};

#[derive(Clone, Copy)]
pub enum Protocol {
    Route,
    /// The kernel heeds the filters in a request for a dump. This takes Linux 4.20.
    StrictRoute,
    Netfilter,
    Xfrm,
}

impl Protocol {
    fn key_kind(self) -> &'static str {
        match self {
            Self::Route => "netlink-route",
            Self::StrictRoute => "netlink-route-strict",
            Self::Netfilter => "netlink-netfilter",
            Self::Xfrm => "netlink-xfrm",
        }
    }

    fn socket(self) -> Netlink {
        let mut netlink = Netlink::new(match self {
            Self::Route | Self::StrictRoute => SockProtocol::NetlinkRoute,
            Self::Netfilter => SockProtocol::NetlinkNetFilter,
            // nix has no name for it but that of the IP protocol with the same number.
            Self::Xfrm => SockProtocol::Tcp,
        });
        netlink.is_strict = matches!(self, Self::StrictRoute);
        netlink.widen();
        netlink
    }
}

/// One socket for each `Protocol`, opened on first use.
#[derive(Default)]
pub struct Sockets([Cell<Option<Netlink>>; 4]);

impl Sockets {
    pub fn with<T>(&self, protocol: Protocol, ask: impl FnOnce(&mut Netlink) -> T) -> T {
        let kept = &self.0[protocol as usize];
        let mut netlink = kept.take().unwrap_or_else(|| protocol.socket());
        let reply = ask(&mut netlink);
        kept.set(Some(netlink));
        reply
    }
}

pub struct Request<'a> {
    pub protocol: Protocol,
    /// The message's type, such as `RTM_GETLINK`.
    pub kind: u16,
    pub body: &'a [u8],
    /// Names it in an error, as in "listing tc filters".
    pub what: &'a str,
}

impl Request<'_> {
    fn subject(&self, verb: &str) -> Vec<u8> {
        [format!("{verb} {} ", self.kind).as_bytes(), self.body].concat()
    }

    /// Makes the request of the running host. A reply about rules counts only if they are still those
    /// that the diagnosis began with, and so does a refusal: a chain may have been deleted.
    fn send<T>(
        &self,
        live: &Live,
        ask: impl FnOnce(&mut Netlink) -> Probed<Reply<T>>,
    ) -> Captured<T> {
        let is_netfilter = matches!(self.protocol, Protocol::Netfilter);
        let subsystem = is_netfilter.then_some(i32::from(self.kind >> 8));
        let reply = live.sockets.with(self.protocol, |netlink| {
            let reply = ask(netlink)?;
            if netlink.was_interrupted { Err(ReadError::Changed) } else { Ok(reply) }
        })?;
        match subsystem {
            Some(libc::NFNL_SUBSYS_NFTABLES) => live.require_same_nft()?,
            // A rule of either backend names its ipset by an index, which a later set may take.
            Some(libc::NFNL_SUBSYS_IPSET) => {
                live.require_same_nft()?;
                live.require_same_legacy_sizes()?;
            }
            _ => {}
        }
        reply.map_err(|errno| ReadError::refused(self.what, errno))
    }

    /// Its key holds the request's bytes, which say nothing to a reader.
    fn name_if_not_captured(&self, error: ReadError) -> ReadError {
        match error {
            ReadError::NotCaptured(_) => {
                ReadError::NotCaptured(format!("the reply to {}", self.what))
            }
            error => error,
        }
    }
}

/// Gives the part of a message that may go into a capture, if any may.
pub type Keep = fn(&[u8]) -> Probed<Option<Cow<'_, [u8]>>>;

fn whole(message: &[u8]) -> Probed<Option<Cow<'_, [u8]>>> {
    Ok(Some(message.into()))
}

impl Machine<'_> {
    /// Asks for one object.
    pub(super) fn get(&self, request: &Request) -> Captured<Vec<u8>> {
        self.get_part(request, whole)
    }

    pub(super) fn get_part(&self, request: &Request, keep: Keep) -> Captured<Vec<u8>> {
        let &Request { protocol, kind, body, .. } = request;
        let fetch = |live: &Live| {
            let message = request.send(live, |netlink| netlink.get(kind, body))?;
            Ok(keep(&message)?.ok_or(MALFORMED)?.into_owned())
        };
        self.bytes(Key::about(protocol.key_kind(), &request.subject("get")), fetch)
            .map_err(|error| request.name_if_not_captured(error))
    }

    /// Gives `decode` each object of a dump, until they end or it breaks off.
    pub(super) fn dump(
        &self,
        request: &Request,
        decode: impl FnMut(&[u8]) -> Probed<ControlFlow<()>>,
    ) -> Captured<()> {
        self.dump_parts(request, whole, decode)
    }

    fn dump_parts(
        &self,
        request: &Request,
        keep: Keep,
        mut decode: impl FnMut(&[u8]) -> Probed<ControlFlow<()>>,
    ) -> Captured<()> {
        let &Request { protocol, kind, body, .. } = request;
        let fetch = |live: &Live, sink: Sink| {
            let pass_on = |_: &mut (), message: &[u8]| {
                Ok(keep(message)?.map_or(ControlFlow::Continue(()), &mut *sink))
            };
            request.send(live, |netlink| netlink.dump(kind, body, pass_on))
        };
        let mut decoded = Ok(());
        let subject = request.subject("dump");
        self.stream(Key::about(protocol.key_kind(), &subject), fetch, &mut |message| {
            decode(&message).unwrap_or_else(|error| {
                decoded = Err(error.into());
                ControlFlow::Break(())
            })
        })
        .map_err(|error| request.name_if_not_captured(error))?;
        decoded
    }

    /// A whole dump. `decode` gives the objects in one message.
    pub(super) fn list<T: IntoIterator>(
        &self,
        request: &Request,
        decode: impl Fn(&[u8]) -> Probed<T>,
    ) -> Captured<Vec<T::Item>> {
        self.list_parts(request, whole, decode)
    }

    pub(super) fn list_parts<T: IntoIterator>(
        &self,
        request: &Request,
        keep: Keep,
        decode: impl Fn(&[u8]) -> Probed<T>,
    ) -> Captured<Vec<T::Item>> {
        let mut all = Vec::new();
        self.dump_parts(request, keep, |message| {
            all.extend(decode(message)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(all)
    }
}
