//! Whether nf_tables can be asked without loading it.
//!
//! Opening the socket loads nfnetlink and any request loads nf_tables. That would mislead the
//! tools that choose a backend from the list of loaded modules.

use super::modules::Modules;
use crate::netfilter::Probed;
use crate::os::files;

#[derive(Debug, PartialEq, Eq)]
pub enum Gate {
    /// Asking loads nothing.
    Open,
    /// nf_tables is not active, so it holds no rules.
    Shut,
    /// nfnetlink is built in, and a built-in nf_tables would leave no cheap trace.
    BuiltInOrUnloaded,
}

pub fn check(modules: &Modules) -> Probed<Gate> {
    // /sys may be missing or forbidden, and /proc/modules gives the same answer more slowly.
    if files::exists("/sys/module/nf_tables") == Ok(true)
        || !modules.kernel_has_modules()?
        || modules.is_loaded("nf_tables")?
    {
        return Ok(Gate::Open);
    }
    // nf_tables needs nfnetlink, so it cannot be built in unless that is.
    if modules.is_loaded("nfnetlink")? || !nfnetlink_is_active()? {
        return Ok(Gate::Shut);
    }
    Ok(Gate::BuiltInOrUnloaded)
}

/// An active nfnetlink keeps a socket of protocol 12 in every namespace.
fn nfnetlink_is_active() -> Probed<bool> {
    let Some(sockets) = files::read("/proc/self/net/netlink")? else { return Ok(true) };
    Ok(files::lines(&sockets).any(|row| files::words(row).nth(1) == Some(b"12")))
}
