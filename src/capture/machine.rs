//! The machine that is being diagnosed, and the three forms of a read from it.

use std::ops::ControlFlow;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::netlink::Sockets;
use super::{Captured, Key, ReadError, Sink, Source};
use crate::exec::Locator;
use crate::netfilter::Probed;
use crate::proxy::{Host, Settings};

pub struct Machine<'a> {
    source: &'a dyn Source,
    live: Live<'a>,
}

/// The means of asking the running host, which only a read's closure is given. Making them asks nothing.
pub(super) struct Live<'a> {
    pub settings: &'a Settings,
    pub locator: &'a Locator<'a>,
    pub host: Host<'a>,
    pub sockets: Sockets,
}

impl Live<'_> {
    /// Where the host's own files are: under its root if that is visible, and else here.
    pub fn files_root(&self) -> Probed<&Path> {
        Ok(self.host.root()?.unwrap_or(Path::new("/")))
    }
}

impl<'a> Machine<'a> {
    pub fn new(source: &'a dyn Source, settings: &'a Settings, locator: &'a Locator<'a>) -> Self {
        let host = Host::new(settings, locator);
        Self { source, live: Live { settings, locator, host, sockets: Sockets::default() } }
    }

    /// A reply in any number of parts.
    pub(super) fn stream(
        &self,
        key: Key,
        mut fetch: impl FnMut(&Live, Sink) -> Captured<()>,
        sink: Sink,
    ) -> Captured<()> {
        self.source.read(key, &mut |sink| fetch(&self.live, sink), sink)
    }

    /// A reply in one part.
    pub(super) fn bytes(
        &self,
        key: Key,
        mut fetch: impl FnMut(&Live) -> Captured<Vec<u8>>,
    ) -> Captured<Vec<u8>> {
        let send = |live: &Live, sink: Sink| {
            _ = sink(fetch(live)?.into());
            Ok(())
        };
        let mut reply = None;
        self.stream(key, send, &mut |part| {
            reply = Some(part.into_owned());
            ControlFlow::Break(())
        })?;
        reply.ok_or_else(|| malformed(key))
    }

    /// An answer that has no raw form, or whose raw form must not be kept. It passes the seam as JSON.
    pub(super) fn fact<T: Serialize + DeserializeOwned>(
        &self,
        key: Key,
        mut fetch: impl FnMut(&Live) -> Captured<T>,
    ) -> Captured<T> {
        let encode = |live: &Live| serde_json::to_vec(&fetch(live)?).map_err(|_| malformed(key));
        serde_json::from_slice(&self.bytes(key, encode)?).map_err(|_| malformed(key))
    }
}

pub(super) fn malformed(key: Key) -> ReadError {
    ReadError::Failed(format!("the reply to {key} is malformed"))
}
