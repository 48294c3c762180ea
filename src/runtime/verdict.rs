//! The least that makes a container agree with the host. It only reads.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::error::{Error, at};
use super::image::{Image, Iptables, MultiBinary};
use super::{Container, Reason, kernel};
use crate::exec::mounted::TOP;
use crate::exec::{Root, hosts};
use crate::model::{Backend, Tool, text};
use crate::proxy::{self, Host, Settings};

pub enum Verdict {
    LeaveAlone(Reason),
    Inject(Injection),
}

/// The shim goes over these binaries, which stay within its reach.
pub struct Injection {
    pub(super) binaries: Vec<MultiBinary>,
    pub(super) guide: Guide,
}

/// What else the shim in the container is given to go by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Guide {
    /// The one backend that works in the container's own network.
    OnlyBackend(Backend),
    /// The host's link and lock.
    HostsLink,
    /// The host's programs too.
    HostsPrograms,
}

/// Ends the judging early, through `?`.
enum Stop {
    LeaveAlone(Reason),
    Fault(Error),
}

impl<E> From<E> for Stop
where
    Error: From<E>,
{
    fn from(error: E) -> Self {
        Self::Fault(error.into())
    }
}

fn leave_alone_if(condition: bool, reason: Reason) -> Result<(), Stop> {
    if condition { Err(Stop::LeaveAlone(reason)) } else { Ok(()) }
}

pub fn judge(container: &Container, host: &Host) -> Result<Verdict, Error> {
    match plan(container, host) {
        Ok(injection) => Ok(Verdict::Inject(injection)),
        Err(Stop::LeaveAlone(reason)) => Ok(Verdict::LeaveAlone(reason)),
        Err(Stop::Fault(error)) => Err(error),
    }
}

fn plan(container: &Container, host: &Host) -> Result<Injection, Stop> {
    // Capabilities in a user namespace give no power over the host's network.
    let is_powerless = container.in_hosts_network && container.root_uid.is_some();
    leave_alone_if(!container.has_net_admin || is_powerless, Reason::NoNetAdmin)?;
    leave_alone_if(container.has_opted_out(), Reason::OptedOut)?;
    leave_alone_if(container.mounts.iter().any(|at| at.starts_with(TOP)), Reason::HasShim)?;

    let image = Image::of(container)?;
    let binaries = match image.iptables()? {
        Iptables::Absent => return Err(Stop::LeaveAlone(Reason::NoIptables)),
        Iptables::Shim => return Err(Stop::LeaveAlone(Reason::HasShim)),
        Iptables::Real(binaries) => binaries,
    };
    leave_alone_if(binaries.is_empty(), Reason::NoMultiBinary)?;

    let only_backend =
        if container.in_hosts_network { None } else { Some(only_backend(container, &binaries)?) };
    check_binaries(container, &image, &binaries)?;
    check_surroundings(container)?;
    let settings = settings_in(container)?;
    let guide = match only_backend {
        Some(backend) => {
            check_mode(&settings, backend)?;
            Guide::OnlyBackend(backend)
        }
        None => in_hosts_network(container, &image, &binaries, host, &settings)?,
    };
    Ok(Injection { binaries, guide })
}

fn has(binaries: &[MultiBinary], backend: Backend) -> bool {
    binaries.iter().any(|binary| binary.backend() == Some(backend))
}

fn has_both(binaries: &[MultiBinary]) -> bool {
    Backend::BOTH.into_iter().all(|backend| has(binaries, backend))
}

/// In a network of its own either backend is right. The shim helps only where the image has both and
/// just one of them works.
fn only_backend(container: &Container, binaries: &[MultiBinary]) -> Result<Backend, Stop> {
    leave_alone_if(!has_both(binaries), Reason::OwnNetwork)?;
    let legacy_works = container.has_net_raw && kernel::has(Backend::Legacy)?;
    leave_alone_if(legacy_works == kernel::has(Backend::Nft)?, Reason::OwnNetwork)?;
    Ok(if legacy_works { Backend::Legacy } else { Backend::Nft })
}

/// Whether the binaries can be covered, and would still run from another path.
fn check_binaries(
    container: &Container,
    image: &Image,
    binaries: &[MultiBinary],
) -> Result<(), Stop> {
    for binary in binaries {
        leave_alone_if(binary.is_elevated, Reason::FileCapabilities(binary.path.clone()))?;
        let reason = Reason::RelativeLibraries(binary.path.clone());
        leave_alone_if(binary.has_relative_libraries, reason)?;
    }
    for mount in &container.mounts {
        let point = image.canonical(mount)?;
        let covers = binaries.iter().any(|binary| binary.path.starts_with(&point));
        leave_alone_if(covers || point.starts_with(TOP), Reason::OwnMount(mount.clone()))?;
    }
    leave_alone_if(image.upgrades_at_start()?, Reason::UpgradesAtStart)
}

/// Whether the runtime could make the mounts, and the shim would run among them.
fn check_surroundings(container: &Container) -> Result<(), Stop> {
    leave_alone_if(container.shares_mount_namespace, Reason::SharedMountNamespace)?;
    leave_alone_if(container.lacks_proc, Reason::NoProc)?;
    if let Some(confinement) = &container.confinement {
        return Err(Stop::LeaveAlone(Reason::Confined(confinement.clone())));
    }
    let root = container.root.metadata().map_err(at(&container.root))?;
    // In a sticky directory, other users can add names but cannot replace root's.
    let is_private = root.mode() & 0o022 == 0 || root.mode() & libc::S_ISVTX != 0;
    let is_roots = root.uid() == container.root_uid.unwrap_or(0);
    leave_alone_if(!is_private || !is_roots, Reason::UntrustedRoot)?;

    let can_mount = match container.root.join(TOP.trim_start_matches('/')).symlink_metadata() {
        Ok(top) => top.is_dir(),
        Err(_) => !container.is_on_read_only_disk,
    };
    leave_alone_if(!can_mount, Reason::NoMountPoint)
}

/// What the shim would make of the container's variables. An image may use them for its own scripts.
fn settings_in(container: &Container) -> Result<Settings, Stop> {
    let variable = |name: &str| container.variable(name).map(Into::into);
    let settings = match Settings::from_variables(variable) {
        Err(proxy::Error::Setting { name, .. }) => {
            return Err(Stop::LeaveAlone(Reason::OwnSetting(name)));
        }
        settings => settings?,
    };
    let search = &settings.search;
    leave_alone_if(search.bin_dir.is_some(), Reason::OwnSetting("IPTABLES_SHIM_BIN_DIR"))?;
    leave_alone_if(search.host_root.is_some(), Reason::OwnSetting("IPTABLES_SHIM_HOST_ROOT"))?;
    Ok(settings)
}

/// The shim would obey an `IPTABLES_MODE` that the image's own link may ignore.
fn check_mode(settings: &Settings, right: Backend) -> Result<(), Stop> {
    leave_alone_if(settings.forced == Some(right.other()), Reason::OwnSetting("IPTABLES_MODE"))
}

fn in_hosts_network(
    container: &Container,
    image: &Image,
    binaries: &[MultiBinary],
    host: &Host,
    settings: &Settings,
) -> Result<Guide, Stop> {
    // Most containers can follow either backend. That spares a probe, whose cost can grow with the rules.
    let can_use_both = has_both(binaries) && container.has_net_raw && !container.writes_as_user;
    if can_use_both && settings.forced.is_none() && !settings.search.prefers_host {
        return Ok(Guide::HostsLink);
    }
    let backend = host.decide()?.backend;
    check_mode(settings, backend)?;
    if backend == Backend::Legacy {
        leave_alone_if(!container.has_net_raw, Reason::LegacyNeedsNetRaw)?;
        leave_alone_if(container.writes_as_user, Reason::LegacyNeedsRoot)?;
    }
    let has_it = has(binaries, backend);
    if has_it && !settings.search.prefers_host {
        return Ok(Guide::HostsLink);
    }
    match check_lending(container, image, binaries, backend) {
        Ok(()) => Ok(Guide::HostsPrograms),
        Err(Stop::LeaveAlone(_)) if has_it => Ok(Guide::HostsLink),
        Err(stop) => Err(stop),
    }
}

/// Whether the host's binary for `backend` can do the work of the image's, at no risk to the host.
fn check_lending(
    container: &Container,
    image: &Image,
    binaries: &[MultiBinary],
    backend: Backend,
) -> Result<(), Stop> {
    let host = Root::new(Path::new("/"));
    let Some(lent) = hosts::find(&host, Tool::IPTABLES, backend)? else {
        return Err(Stop::LeaveAlone(Reason::NothingToLend(backend)));
    };
    // SYS_ADMIN can make a read-only mount writable.
    let gains_power = container.has_sys_admin && !container.is_privileged;
    leave_alone_if(gains_power, Reason::CouldWriteHost(backend))?;
    leave_alone_if(image.has_preloads()?, Reason::Preloads(backend))?;
    for binary in binaries {
        if let Some(name) = image.extension_missing_from(binary, &host, &lent.path)? {
            return Err(Stop::LeaveAlone(Reason::OwnExtension(backend, text::path(name.as_ref()))));
        }
    }
    Ok(())
}
