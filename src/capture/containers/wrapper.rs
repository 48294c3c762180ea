//! Whether the runtime wrapper would leave a running container alone, by the wrapper's own verdict.

use std::io;
use std::path::Path;

use procfs::FromRead;
use procfs::process::MountInfos;

use super::facts::{Obstacle, Program, Setup};
use super::processes::Group;
use crate::model::Backend;
use crate::proxy::Host;
use crate::runtime::{self, Bundle, Container, Verdict};

/// Whether the shim might change anything for a container on a host that uses `backend`. Asking the
/// wrapper about every container would double the time.
pub fn may_help(setup: &Setup, backend: Backend) -> bool {
    setup.commands.iter().any(|command| match command.program {
        Program::Real(real) => real.backend != backend || !setup.is_in_hosts_network,
        Program::Wrappers => true,
        _ => false,
    })
}

/// `None` also if that cannot be told. `bundle` is the directory that the container was created from.
pub fn obstacle(
    group: &Group,
    setup: &Setup,
    bundle: Option<&Path>,
    host: &Host,
) -> Option<Obstacle> {
    let as_created =
        |bundle: &Path| Bundle::read(&bundle.join("config.json")).ok()?.container().ok();
    let container = bundle.and_then(as_created).or_else(|| as_running(group, setup).ok())?;
    let container = Container {
        root: group.first.path("root"),
        // The bundle may name the namespace by a process that has ended.
        in_hosts_network: setup.is_in_hosts_network,
        // Its root shows them by now.
        volumes: Vec::new(),
        ..container
    };
    let Verdict::LeaveAlone(reason) = runtime::judge(&container, host).ok()? else { return None };
    Some(Obstacle { reason: reason.to_string(), remedy: reason.remedy().into() })
}

fn as_running(group: &Group, setup: &Setup) -> io::Result<Container> {
    let mounts = MountInfos::from_file(group.first.path("mountinfo")).map_err(io::Error::other)?;
    let points = mounts.into_iter().map(|mount| mount.mount_point);
    let environment = group.first.words("environ")?;
    Ok(Container {
        environment: environment.iter().map(|entry| entry.to_string_lossy().into()).collect(),
        has_net_admin: true,
        has_net_raw: setup.has_net_raw,
        mounts: points.filter(|point| point != Path::new("/")).collect(),
        ..Container::default()
    })
}
