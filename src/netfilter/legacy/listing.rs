//! The legacy tables that are registered in this namespace.

use nix::errno::Errno;

use crate::model::tables::{Family, Table};
use crate::netfilter::Probed;
use crate::os;
use crate::os::files;

pub enum Listing {
    Tables {
        tables: Vec<Table>,
        is_supported: bool,
    },
    /// Only root may read the lists, whatever the capabilities. These families have one.
    Forbidden {
        families: Vec<Family>,
    },
    /// gVisor has no lists, and its tables are always there.
    Unlisted,
}

impl Listing {
    pub fn read() -> Probed<Self> {
        let (mut tables, mut families, mut is_supported) = (Vec::new(), Vec::new(), false);
        for (family, path) in [
            (Family::Ip, "/proc/self/net/ip_tables_names"),
            (Family::Ip6, "/proc/self/net/ip6_tables_names"),
        ] {
            match files::read(path) {
                Ok(Some(names)) => {
                    is_supported |= family == Family::Ip;
                    tables
                        .extend(files::lines(&names).filter_map(|name| Table::named(family, name)));
                }
                // Under `subset=pid`, Linux 5.10 shows the file and refuses to open it.
                Ok(None) if files::exists(path)? => families.push(family),
                // Linux has this directory whenever it has netfilter.
                Ok(None) if family == Family::Ip && !files::exists("/proc/self/net/netfilter")? => {
                    files::require_proc()?;
                    return Ok(Self::Unlisted);
                }
                Ok(None) => {}
                Err(os::Error::Failed { errno: Errno::EACCES, .. }) => families.push(family),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(if families.is_empty() {
            Self::Tables { tables, is_supported }
        } else {
            Self::Forbidden { families }
        })
    }

    /// Whether ip_tables is loaded or built in.
    pub fn is_supported(&self) -> bool {
        match self {
            Self::Tables { is_supported, .. } => *is_supported,
            Self::Forbidden { families } => families.contains(&Family::Ip),
            Self::Unlisted => true,
        }
    }
}
