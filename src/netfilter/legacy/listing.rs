//! The legacy tables that are registered in this namespace.

use nix::errno::Errno;

use crate::model::{Family, Table};
use crate::netfilter::Probed;
use crate::os::{self, files};

const LISTS: [(Family, &str); 2] = [
    (Family::Ip, "/proc/self/net/ip_tables_names"),
    (Family::Ip6, "/proc/self/net/ip6_tables_names"),
];

/// The families are those whose module, ip_tables or ip6_tables, is loaded or built in.
pub enum Listing {
    Tables(Vec<Table>, Vec<Family>),
    /// Only root may read the lists, whatever the capabilities.
    Forbidden(Vec<Family>),
    /// gVisor has no lists, and its tables are always there.
    Unlisted,
}

impl Listing {
    pub fn read() -> Probed<Self> {
        let mut tables = Vec::new();
        let mut families = Vec::new();
        let mut is_forbidden = false;
        for (family, path) in LISTS {
            let named = |name: &[u8]| Table::named(family, name);
            match files::read(path) {
                Ok(Some(names)) => tables.extend(files::lines(&names).filter_map(named)),
                // Under `subset=pid`, Linux 5.10 shows the file and refuses to open it.
                Ok(None) if files::exists(path)? => is_forbidden = true,
                // Linux has this directory whenever it has netfilter.
                Ok(None) if family == Family::Ip && !files::exists("/proc/self/net/netfilter")? => {
                    files::require_proc()?;
                    return Ok(Self::Unlisted);
                }
                Ok(None) => continue,
                Err(os::Error::Failed(read)) if read.errno == Errno::EACCES => is_forbidden = true,
                Err(error) => return Err(error.into()),
            }
            families.push(family);
        }
        Ok(if is_forbidden { Self::Forbidden(families) } else { Self::Tables(tables, families) })
    }

    /// Whether the family's module, ip_tables or ip6_tables, is loaded or built in.
    pub fn supports(&self, family: Family) -> bool {
        match self {
            Self::Tables(_, families) | Self::Forbidden(families) => families.contains(&family),
            Self::Unlisted => true,
        }
    }
}
