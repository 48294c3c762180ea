//! The seam: where the replies to all reads come from.

use std::borrow::Cow;
use std::fmt;
use std::ops::ControlFlow;

use super::Captured;

/// The name of a read. It is the same in every run and every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key<'a> {
    /// What kind of read it is, as one word.
    pub kind: &'a str,
    /// What it is about, such as a path or a netlink request. It may be empty.
    pub subject: &'a [u8],
}

impl<'a> Key<'a> {
    pub fn new(kind: &'a str) -> Self {
        Self { kind, subject: &[] }
    }

    pub fn about(kind: &'a str, subject: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { kind, subject: subject.as_ref() }
    }
}

/// One line of printable ASCII, which no other key has.
impl fmt::Display for Key<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject {
            [] => formatter.write_str(self.kind),
            subject => write!(formatter, "{} {}", self.kind, subject.escape_ascii()),
        }
    }
}

/// Takes a reply one part at a time, such as each message of a dump, and may break it off. So no dump
/// is ever in memory as a whole, and a large part can be handed over without a copy.
pub type Sink<'a> = &'a mut dyn FnMut(Cow<[u8]>) -> ControlFlow<()>;

/// Asks the running host.
pub type Fetch<'a> = &'a mut dyn FnMut(Sink) -> Captured<()>;

pub trait Source {
    /// Gives `sink` the reply that has this key. An error may follow some parts.
    fn read(&self, key: Key, fetch: Fetch, sink: Sink) -> Captured<()>;

    /// Whether the replies are the running host's. Any others may be a stranger's.
    fn is_live(&self) -> bool {
        true
    }

    /// Whether it gives the lists that name a site's visitors, such as the connection table.
    fn has_visitors(&self) -> bool {
        true
    }

    /// The replies so far are of rules that have changed, and every read will come again.
    fn start_again(&self) {}
}

/// Asks the running host each time, and keeps nothing.
pub struct LiveSource;

impl Source for LiveSource {
    fn read(&self, _: Key, fetch: Fetch, sink: Sink) -> Captured<()> {
        fetch(sink)
    }
}
