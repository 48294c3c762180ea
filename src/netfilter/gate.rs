//! Whether nf_tables can be asked without side effects.
//!
//! Opening the socket loads nfnetlink and any request loads nf_tables. That would mislead the
//! tools that choose a backend from the list of loaded modules.

use super::{Modules, Probed};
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
    let is_in_sys = files::exists("/sys/module/nf_tables") == Ok(true);
    if is_in_sys || !modules.kernel_has_modules()? || modules.is_loaded("nf_tables")? {
        return Ok(Gate::Open);
    }
    // nf_tables needs nfnetlink, so it cannot be built in unless that is.
    if modules.is_loaded("nfnetlink")? || nfnetlink_is_active()? == Some(false) {
        return Ok(Gate::Shut);
    }
    Ok(Gate::BuiltInOrUnloaded)
}

/// An active nfnetlink keeps a socket of protocol 12 in every namespace. `None` if there is no list.
pub fn nfnetlink_is_active() -> Probed<Option<bool>> {
    let is_its = |row: &[u8]| files::words(row).nth(1) == Some(b"12");
    Ok(files::read("/proc/self/net/netlink")?.map(|sockets| files::lines(&sockets).any(is_its)))
}

/// Whether a program may be reading packets from an NFQUEUE in this namespace. Only root can read
/// the list, so anyone else must assume so wherever `nfnetlink_queue` is loaded.
pub fn may_have_queue() -> bool {
    let queues = files::read("/proc/self/net/netfilter/nfnetlink_queue");
    !queues.is_ok_and(|queues| queues.unwrap_or_default().is_empty())
}
