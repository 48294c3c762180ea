//! Whether the kernel has a backend, for a container's new network.
//!
//! A trial would be exact, but it would load modules and register tables on the host.

use crate::model::{Backend, Family, try_any};
use crate::netfilter::{Listing, Modules, Nft, Probed, modules};
use crate::os::files;

pub fn has(backend: Backend) -> Probed<bool> {
    let modules = Modules::default();
    let needed = match backend {
        // The kernel never loads ip_tables on demand, and few containers can.
        Backend::Legacy if !Listing::read()?.supports(Family::Ip) => return Ok(false),
        Backend::Legacy => ["iptable_filter", "iptable_nat"],
        // Where nothing can be loaded, asking has no side effect.
        Backend::Nft if !modules.kernel_has_modules()? => return Ok(Nft::open()?.is_active()),
        Backend::Nft => ["nf_tables", "nft_compat"],
    };
    Ok(!try_any(needed, |module| is_missing(&modules, module))?)
}

/// Without an index of the modules, one that is not loaded may well be built in.
fn is_missing(modules: &Modules, module: &str) -> Probed<bool> {
    if modules.is_loaded(module)? {
        return Ok(false);
    }
    let directory = format!("/lib/modules/{}", modules::kernel_release()?);
    for name in ["modules.builtin", "modules.dep"] {
        let index = files::read(format!("{directory}/{name}"))?;
        if index.is_none_or(|index| modules::is_in_index(&index, module)) {
            return Ok(false);
        }
    }
    Ok(true)
}
