//! The legacy tables that are registered in this namespace.

use nix::errno::Errno;

use crate::model::{Family, Table};
use crate::netfilter::Probed;
use crate::os::{self, files};

/// `families` are those whose module, ip_tables or ip6_tables, is loaded or built in.
pub enum Listing {
    Tables {
        tables: Vec<Table>,
        families: Vec<Family>,
    },
    /// Only root may read the lists, whatever the capabilities.
    Forbidden {
        families: Vec<Family>,
    },
    /// gVisor has no lists, and its tables are always there.
    Unlisted,
}

impl Listing {
    pub fn read() -> Probed<Self> {
        let (mut tables, mut families, mut is_forbidden) = (Vec::new(), Vec::new(), false);
        for (family, path) in [
            (Family::Ip, "/proc/self/net/ip_tables_names"),
            (Family::Ip6, "/proc/self/net/ip6_tables_names"),
        ] {
            match files::read(path) {
                Ok(Some(names)) => {
                    tables
                        .extend(files::lines(&names).filter_map(|name| Table::named(family, name)));
                }
                // Under `subset=pid`, Linux 5.10 shows the file and refuses to open it.
                Ok(None) if files::exists(path)? => is_forbidden = true,
                // Linux has this directory whenever it has netfilter.
                Ok(None) if family == Family::Ip && !files::exists("/proc/self/net/netfilter")? => {
                    files::require_proc()?;
                    return Ok(Self::Unlisted);
                }
                Ok(None) => continue,
                Err(os::Error::Failed(failure)) if failure.errno == Errno::EACCES => {
                    is_forbidden = true
                }
                Err(error) => return Err(error.into()),
            }
            families.push(family);
        }
        Ok(if is_forbidden {
            Self::Forbidden { families }
        } else {
            Self::Tables { tables, families }
        })
    }

    /// Whether the family's module, ip_tables or ip6_tables, is loaded or built in.
    pub fn supports(&self, family: Family) -> bool {
        match self {
            Self::Tables { families, .. } | Self::Forbidden { families } => {
                families.contains(&family)
            }
            Self::Unlisted => true,
        }
    }
}
