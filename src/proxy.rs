//! Proxy mode: decide, remember, and become the real binary.

use std::convert::Infallible;
use std::ffi::CStr;

use nix::NixPath;
use nix::unistd::execv;

use crate::backend::Backend;
use crate::decide::Detail;
use crate::error::Error;
use crate::host::Host;
use crate::invocation::Tool;
use crate::locate::Locator;
use crate::settings::Settings;
use crate::{sys, text};

pub fn run(tool: Tool, arguments: &[&CStr]) -> Result<Infallible, Error> {
    // Copies of the shim under real binaries' names would otherwise run each other for ever.
    if let Some(path) = sys::called_path().filter(|path| Backend::of_binary(path).is_some()) {
        return Err(Error::Impostor(path.into()));
    }
    let settings = Settings::from_environment()?;
    let locator = Locator::new(&settings);

    let host = Host::new(&settings, &locator);
    let detail = if settings.debug || settings.pin { Detail::Reason } else { Detail::Backend };
    let decision = host.decide(detail)?;
    host.remember(&decision);
    // Closes the sockets. If the caller closed stderr, one of them has its number.
    drop(host);

    let binary = locator.find(tool, decision.backend)?;
    #[cfg(feature = "cli")]
    if settings.pin && decision.reason == crate::decide::Reason::Kubelet && !decision.is_guess {
        // A read-only image is normal, and the call must go on whatever the cause.
        _ = crate::install::pin_on_first_use(&locator, decision.backend);
    }
    if settings.debug {
        let (backend, reason, binary) = (decision.backend, decision.reason, text::path(&binary));
        text::say(&format_args!("backend={backend} reason={reason} binary={binary}"));
    }
    binary
        .with_nix_path(|path| execv(path, arguments))
        .and_then(|result| result)
        .map_err(|errno| Error::NotExecutable { path: binary, errno })
}
