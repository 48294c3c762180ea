//! Proxy mode: decide, write the cache, and become the real binary.

use std::convert::Infallible;
use std::ffi::CStr;

use nix::unistd;

use crate::exec::Program;
use crate::exec::locate::Locator;
use crate::model::backend::Backend;
use crate::model::text;
use crate::model::tool::Tool;
use crate::proxy::{Error, Host, Settings};
use crate::{decide, exec, os};

/// `pin` points the links at one backend, for `IPTABLES_SHIM_PIN`.
pub fn run(
    tool: Tool,
    arguments: &[&CStr],
    pin: fn(&Locator, Backend),
) -> Result<Infallible, Error> {
    let settings = Settings::from_environment(arguments)?;
    // Copies of the shim under real binaries' names would otherwise run each other for ever.
    if let Some(path) =
        settings.search.called_link.clone().filter(|path| Backend::of_binary(path).is_some())
    {
        return Err(exec::Error::Impostor(path).into());
    }
    let locator = Locator::new(&settings.search);

    let host = Host::new(&settings, &locator);
    let decision = match settings.debug || settings.pin {
        true => decide::report::next_call(&host)?,
        false => decide::decide(&host)?,
    };
    host.commit(&decision);

    let program = Program::find(&locator, tool, decision.backend)?;
    if settings.pin && decision.reason == decide::Reason::Kubelet && decision.may_be_pinned() {
        pin(&locator, decision.backend);
    }
    if settings.debug {
        let (backend, reason) = (decision.backend, decision.reason);
        let binary = text::path(&program.binary);
        os::say(&format_args!("backend={backend} reason={reason} binary={binary}"));
    }
    if settings.search.elevated {
        give_up_set_uid().map_err(Error::StillPrivileged)?;
    }
    Err(program.exec(arguments).into())
}

/// iptables loads code from where its caller's environment and arguments say, so it must run with
/// the caller's own IDs. File capabilities need no such step, since exec drops them.
fn give_up_set_uid() -> nix::Result<()> {
    let (user, group) = (unistd::getuid(), unistd::getgid());
    unistd::setresgid(group, group, group)?;
    unistd::setresuid(user, user, user)
}
