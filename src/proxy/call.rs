//! Proxy mode: decide, write the cache, and become the real binary.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fmt::Display;

use nix::unistd;

use super::invocation::Call;
use super::{Error, Host, Settings};
use crate::exec::{Locator, Program, locate};
use crate::model::{Backend, Tool, text};
use crate::{decide, os};

/// Points the links at one backend, for `IPTABLES_SHIM_PIN`.
type Pin = fn(&Locator, Backend);

pub fn run(call: Call, arguments: &[&CStr], pin: Pin) -> Result<Infallible, Error> {
    let settings = match call.backend {
        Some(_) => Settings::without_mode(arguments)?,
        None => Settings::from_environment(arguments)?,
    };
    let locator = Locator::new(&settings.search);
    let program = match call.backend.or_else(|| packages_variant(call.tool, &settings)) {
        // Scripts count each backend's rules by name to choose one, so a name is never redirected.
        Some(backend) => {
            let program = Program::find_exactly(&locator, call.tool, backend)?;
            debug(&settings, backend, &"named", &program);
            program
        }
        None => choose(call.tool, &settings, &locator, pin)?,
    };
    // Where the shim has a real binary's name, so may copies of it, which would run each other for ever.
    let has_real_name =
        call.backend.is_some() || os::sys::exec_path().and_then(Backend::of_binary).is_some();
    if has_real_name && !program.is_hosts {
        program.require_real()?;
    }
    if settings.search.elevated {
        give_up_set_uid().map_err(Error::StillPrivileged)?;
    }
    if call.backend.is_none() && !call.through_multi {
        return Err(program.exec(arguments).into());
    }
    // Every version of either binary knows the tool's plain name, but not each of its other names.
    let name = CString::new(call.tool.to_string()).unwrap_or_default();
    let rest = &arguments[1 + usize::from(call.through_multi)..];
    Err(program.exec(&[&[name.as_c_str()], rest].concat()).into())
}

/// An image's own `ebtables` or `arptables` reaches the shim only because that stands in for a multi
/// binary. It still runs that binary, where its rules are. `install --all` links it past there.
fn packages_variant(tool: Tool, settings: &Settings) -> Option<Backend> {
    let is_images = tool.is_optional() && !settings.search.prefers_host;
    let link = settings.search.called_link.as_deref().filter(|_| is_images)?;
    Backend::of_binary(&locate::multi_on_the_way(link)?)
}

/// Decides on the backend, writes the claim, and finds that backend's binary.
fn choose(tool: Tool, settings: &Settings, locator: &Locator, pin: Pin) -> Result<Program, Error> {
    let host = Host::new(settings, locator);
    let decision = if tool.is_optional() {
        host.follow_claim()?
    } else {
        let decision = if settings.pin { host.explained()? } else { host.decide()? };
        host.commit(decision)
    };

    let program = Program::find(locator, tool, decision.backend)?;
    if settings.pin && decision.reason == decide::Reason::Kubelet && decision.may_be_pinned() {
        pin(locator, decision.backend);
    }
    debug(settings, decision.backend, &decision.reason, &program);
    Ok(program)
}

/// The line for `IPTABLES_SHIM_DEBUG`.
fn debug(settings: &Settings, backend: Backend, reason: &dyn Display, program: &Program) {
    if settings.debug {
        let binary = text::path(&program.binary);
        os::say(&format_args!("backend={backend} reason={reason} binary={binary}"));
    }
}

/// iptables loads code from where its caller's environment and arguments say, so it must run with
/// the caller's own IDs. File capabilities need no such step, since exec drops them.
fn give_up_set_uid() -> nix::Result<()> {
    let user = unistd::getuid();
    let group = unistd::getgid();
    unistd::setresgid(group, group, group)?;
    unistd::setresuid(user, user, user)
}
