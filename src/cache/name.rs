//! The names of the cache's files.

use std::fmt;

const CLAIM_PREFIX: &str = "namespace-";

/// `namespace-<cookie>-<inode>-<boot>`.
#[derive(Clone, Copy)]
pub struct ClaimName<'a> {
    pub cookie: u64,
    /// Shows, once it has been reused, that the namespace has ended.
    pub inode: u64,
    /// An LXC guest and a container inside it can share a namespace and a cache, yet see different
    /// boot IDs, and each needs a file of its own.
    pub boot: &'a str,
}

impl<'a> ClaimName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (cookie, rest) = name.strip_prefix(CLAIM_PREFIX)?.split_once('-')?;
        let (inode, boot) = rest.split_once('-')?;
        Some(Self { cookie: cookie.parse().ok()?, inode: inode.parse().ok()?, boot })
    }
}

impl fmt::Display for ClaimName<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{CLAIM_PREFIX}{}-{}-{}", self.cookie, self.inode, self.boot)
    }
}

/// Whether a name is `prefix` and then a number.
pub fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|number| number.parse::<u64>().is_ok())
}
