//! Netlink requests. Each part of a reply is the body of one message.

use std::cell::Cell;
use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use super::{Captured, Key, Live, Machine, ReadError, Sink};
use crate::netfilter::Probed;
use crate::netfilter::netlink::Netlink;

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
}

impl Machine<'_> {
    /// Asks for one object.
    pub(super) fn get(&self, request: &Request) -> Captured<Vec<u8>> {
        let &Request { protocol, kind, body, what } = request;
        self.bytes(Key::about(protocol.key_kind(), &request.subject("get")), |live| {
            let reply = live.sockets.with(protocol, |netlink| netlink.get(kind, body))?;
            reply.map_err(|errno| ReadError::refused(what, errno))
        })
    }

    /// Gives `decode` each object of a dump, until they end or it breaks off.
    pub(super) fn dump(
        &self,
        request: &Request,
        mut decode: impl FnMut(&[u8]) -> Probed<ControlFlow<()>>,
    ) -> Captured<()> {
        let &Request { protocol, kind, body, what } = request;
        let fetch = |live: &Live, sink: Sink| {
            let pass_on = |_: &mut (), message: &[u8]| Ok(sink(message.into()));
            let reply = live.sockets.with(protocol, |netlink| netlink.dump(kind, body, pass_on))?;
            reply.map_err(|errno| ReadError::refused(what, errno))
        };
        let mut decoded = Ok(());
        let subject = request.subject("dump");
        self.stream(Key::about(protocol.key_kind(), &subject), fetch, &mut |message| {
            decode(&message).unwrap_or_else(|error| {
                decoded = Err(error.into());
                ControlFlow::Break(())
            })
        })?;
        decoded
    }

    /// A whole dump. `decode` gives the objects in one message.
    pub(super) fn list<T: IntoIterator>(
        &self,
        request: &Request,
        decode: impl Fn(&[u8]) -> Probed<T>,
    ) -> Captured<Vec<T::Item>> {
        let mut all = Vec::new();
        self.dump(request, |message| {
            all.extend(decode(message)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(all)
    }
}
