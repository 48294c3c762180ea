//! The legacy tables that are registered in this namespace.

use nix::errno::Errno;

use crate::error::{ProbeError, Probed};
use crate::files;
use crate::tables::{Family, Table};

pub enum Listing {
    Tables {
        tables: Vec<Table>,
        is_supported: bool,
    },
    /// Only root may read the lists, whatever the capabilities. These families have one.
    Forbidden {
        families: Vec<Family>,
    },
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
                    is_supported = true;
                    tables
                        .extend(files::lines(&names).filter_map(|name| Table::named(family, name)));
                }
                Ok(None) => files::require_proc()?,
                Err(ProbeError::Failed { errno: Errno::EACCES, .. }) => families.push(family),
                Err(error) => return Err(error),
            }
        }
        Ok(if families.is_empty() {
            Self::Tables { tables, is_supported }
        } else {
            Self::Forbidden { families }
        })
    }

    /// Whether ip_tables or ip6_tables is loaded or built in.
    pub fn is_supported(&self) -> bool {
        !matches!(self, Self::Tables { is_supported: false, .. })
    }
}
