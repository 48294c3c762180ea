//! Proxy mode: decide, write the cache, and become the real binary.

use std::convert::Infallible;
use std::ffi::CStr;

use nix::unistd;

use crate::backend::Backend;
use crate::decide;
use crate::error::Error;
use crate::host::Host;
use crate::invocation::Tool;
use crate::locate::Locator;
use crate::program::Program;
use crate::settings::Settings;
use crate::text;

pub fn run(tool: Tool, arguments: &[&CStr]) -> Result<Infallible, Error> {
    let settings = Settings::from_environment(arguments)?;
    // Copies of the shim under real binaries' names would otherwise run each other for ever.
    if let Some(path) =
        settings.called_link.clone().filter(|path| Backend::of_binary(path).is_some())
    {
        return Err(Error::Impostor(path));
    }
    let locator = Locator::new(&settings);

    let host = Host::new(&settings, &locator);
    let decision = match settings.debug || settings.pin {
        true => decide::report::next_call(&host)?,
        false => decide::decide(&host)?,
    };
    host.commit(&decision);

    let program = Program::find(&locator, tool, decision.backend)?;
    #[cfg(feature = "cli")]
    if settings.pin && decision.reason == decide::Reason::Kubelet && decision.may_be_pinned() {
        // A read-only image is normal, and the call must go on whatever the cause.
        _ = crate::install::pin_on_first_use(&locator, decision.backend);
    }
    if settings.debug {
        let (backend, reason) = (decision.backend, decision.reason);
        let binary = text::path(&program.binary);
        text::say(&format_args!("backend={backend} reason={reason} binary={binary}"));
    }
    if settings.elevated {
        give_up_set_uid().map_err(Error::StillPrivileged)?;
    }
    Err(program.exec(arguments))
}

/// iptables loads code from where its caller's environment and arguments say, so it must run with
/// the caller's own IDs. File capabilities need no such step, since exec drops them.
fn give_up_set_uid() -> nix::Result<()> {
    let (user, group) = (unistd::getuid(), unistd::getgid());
    unistd::setresgid(group, group, group)?;
    unistd::setresuid(user, user, user)
}
