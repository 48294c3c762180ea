//! The machine that is being diagnosed, and the three forms of a read from it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;

use once_cell::unsync::OnceCell;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::netlink::Sockets;
use super::{Captured, Key, ReadError, Sink, Source};
use crate::exec::Locator;
use crate::model::markers::Sighting;
use crate::model::text;
use crate::netfilter::Probed;
use crate::proxy::{Host, Settings};

/// Parsing a fact from a capture can take dozens of times its size in memory.
const LARGEST_FACT: usize = 4 << 20;

pub struct Machine<'a> {
    source: &'a dyn Source,
    pub(super) live: Live<'a>,
    /// A read has found that the rules changed. All later reads fail, so that the try ends soon.
    pub(super) must_start_again: Cell<bool>,
    /// Every try has ended so, and the rules count as unreadable.
    pub(super) has_given_up: bool,
    /// For each backend, the marker chains among the tables that have been read.
    pub(super) marker_chains: [OnceCell<Vec<Sighting>>; 2],
    /// The ipsets that rules fill from packets. `everything` finds them before any ipset is read.
    pub(super) filled_ipsets: RefCell<BTreeSet<u16>>,
}

/// The means of asking the running host, which only a read's closure is given. Making them asks nothing.
pub(super) struct Live<'a> {
    pub settings: &'a Settings,
    pub locator: &'a Locator<'a>,
    pub host: Host<'a>,
    pub sockets: Sockets,
    pub generation: OnceCell<Captured<Option<u32>>>,
}

impl Live<'_> {
    /// Where the host's own files are: under its root if that is visible, and else here.
    pub fn files_root(&self) -> Probed<&Path> {
        Ok(self.host.root()?.unwrap_or(Path::new("/")))
    }
}

impl<'a> Machine<'a> {
    pub(super) fn new(
        source: &'a dyn Source,
        settings: &'a Settings,
        locator: &'a Locator<'a>,
    ) -> Self {
        let live = Live {
            settings,
            locator,
            host: Host::new(settings, locator),
            sockets: Sockets::default(),
            generation: OnceCell::new(),
        };
        Self {
            source,
            live,
            must_start_again: Cell::new(false),
            has_given_up: false,
            marker_chains: Default::default(),
            filled_ipsets: RefCell::default(),
        }
    }

    /// Call this before a read that names a site's visitors. A capture has those only on request.
    pub fn require_visitors(&self) -> Captured<()> {
        if self.source.has_visitors() {
            return Ok(());
        }
        Err(ReadError::NotCaptured(
            "lists of visitors, since it was made without --visitors".into(),
        ))
    }

    /// A reply in any number of parts.
    pub(super) fn stream(
        &self,
        key: Key,
        mut fetch: impl FnMut(&Live, Sink) -> Captured<()>,
        sink: Sink,
    ) -> Captured<()> {
        if self.must_start_again.get() {
            return Err(ReadError::Changed);
        }
        let mut ask_host = |sink: Sink| {
            let outcome = fetch(&self.live, sink);
            if outcome == Err(ReadError::Changed) && !self.has_given_up {
                self.must_start_again.set(true);
            }
            outcome
        };
        self.source.read(key, &mut ask_host, sink)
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
            ControlFlow::Continue(())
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
        self.parse_fact(key, &self.bytes(key, encode)?)
    }

    pub(super) fn parse_fact<T: DeserializeOwned>(&self, key: Key, json: &[u8]) -> Captured<T> {
        let fact = if self.source.is_live() {
            serde_json::from_slice(json)
        } else if json.len() > LARGEST_FACT {
            let limit = format!("the limit of {} MiB", LARGEST_FACT >> 20);
            return Err(ReadError::Failed(format!("the reply to {key} is over {limit}")));
        } else {
            serde_json::from_slice(json).map(into_plain_text).and_then(serde_json::from_value)
        };
        fact.map_err(|_| malformed(key))
    }
}

/// Some facts hold sentences that are printed as they are, in a fix too. From a stranger's capture, none
/// may start a line of its own or drive the terminal.
fn into_plain_text(fact: Value) -> Value {
    match fact {
        Value::String(string) => text::one_line(&string).into(),
        Value::Array(items) => items.into_iter().map(into_plain_text).collect(),
        Value::Object(fields) => {
            let plain =
                |(name, value): (String, _)| (text::one_line(&name), into_plain_text(value));
            fields.into_iter().map(plain).collect()
        }
        scalar => scalar,
    }
}

pub(super) fn malformed(key: Key) -> ReadError {
    ReadError::Failed(format!("the reply to {key} is malformed"))
}
