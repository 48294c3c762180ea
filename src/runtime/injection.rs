//! The mounts that put the shim into a container.
//!
//! They go before the container's own. A mount beneath a shared one would propagate to the host, and
//! the source of an image's binary must still be the image's when the runtime opens it.

use std::path::{Path, PathBuf};

use super::bundle::{Bundle, Mount};
use super::image::Image;
use super::store::{self, Store};
use super::verdict::{Guide, Injection};
use super::{Container, Error};
use crate::exec::lock::LOCK;
use crate::exec::mounted::{IMAGE, TOP};
use crate::exec::{Root, hosts};
use crate::model::{Backend, Tool, try_any};
use crate::mounts::{SHIM, below_mount, heeds_lock_variable, hosts_programs};
use crate::proxy::Host;

/// The source of the tmpfs on `TOP`, by which the wrapper knows a bundle that it has edited.
const TMPFS_NAME: &str = "iptables-shim";
/// With `rprivate`, nothing that the container mounts over these reaches their sources.
const BIND_OPTIONS: [&str; 5] = ["bind", "ro", "nosuid", "nodev", "rprivate"];

/// Takes out the mounts of an earlier start from the same bundle, whose sources may be gone. Returns
/// whether there were any.
pub(super) fn remove(bundle: &mut Bundle) -> Result<bool, Error> {
    let is_top = |mount: &Mount| {
        mount.destination == Path::new(TOP) && mount.source == Path::new(TMPFS_NAME)
    };
    let was_edited = bundle.mounts()?.first().is_some_and(is_top);
    let is_ours = |mount: &Mount| {
        let is_lock =
            mount.destination == Path::new(LOCK) && mount.options == lock_at(LOCK).options;
        mount.destination.starts_with(TOP) || store::holds(&mount.source) || is_lock
    };
    if was_edited {
        bundle.edit_mounts(&[], |mount| !is_ours(mount), &[])?;
    }
    Ok(was_edited)
}

impl Injection {
    /// Returns a fault that leaves the container without the host's lock, but with the shim.
    pub(super) fn add_to(
        &self,
        bundle: &mut Bundle,
        container: &Container,
        host: &Host,
    ) -> Result<Option<Error>, Error> {
        let store = Store::open_for(container)?;
        let shim = store.shim()?;
        // The other mount points are made in this, so the container's layer gains one empty directory.
        let mut first = vec![tmpfs()];
        for binary in &self.binaries {
            first.push(bind(&binary.on_host, Path::new(IMAGE).join(binary.name)));
            first.push(bind(&shim, &binary.path));
        }
        first.push(bind(&shim, SHIM));

        let link_to = |backend| {
            store.link_to(backend).map(|link| bind(&link, below_mount("/usr/sbin".as_ref())))
        };
        match self.guide {
            Guide::OnlyBackend(backend) => first.push(link_to(backend)?),
            Guide::HostsLink => first.extend(host.link()?.map(link_to).transpose()?),
            Guide::HostsPrograms => {
                let directories = hosts_programs(&Root::new(Path::new("/")))?;
                first.extend(directories.into_iter().map(|lent| bind(&lent.source, lent.target)));
            }
        }

        let mut last = Vec::new();
        let mut fault = None;
        if container.in_hosts_network {
            match store::lock() {
                Ok(_) => {
                    first.push(lock_at(below_mount(LOCK.as_ref())));
                    if self.has_old_legacy()? && can_mount_lock(container, &bundle.mounts()?)? {
                        last.push(lock_at(LOCK));
                    }
                }
                Err(error) => fault = Some(error),
            }
        }
        bundle.edit_mounts(&first, |_| true, &last)?;
        Ok(fault)
    }

    /// Whether a legacy binary that the container may run looks for the lock only in its usual place.
    fn has_old_legacy(&self) -> Result<bool, Error> {
        let own = self.binaries.iter().find(|binary| binary.backend() == Some(Backend::Legacy));
        let mut binaries = Vec::from_iter(own.map(|binary| binary.on_host.clone()));
        if self.guide == Guide::HostsPrograms {
            let lent = hosts::find(&Root::new(Path::new("/")), Tool::IPTABLES, Backend::Legacy)?;
            binaries.extend(lent.map(|binary| binary.path));
        }
        Ok(try_any(binaries, |binary| heeds_lock_variable(&binary).map(|heeds| !heeds))?)
    }
}

/// Whether the lock's usual place is safe to mount on after the container's `own` mounts: it is in the
/// image or in a tmpfs, and no mount can propagate to the host.
fn can_mount_lock(container: &Container, own: &[Mount]) -> Result<bool, Error> {
    let image = Image::of(container)?;
    for mount in own {
        let covers = Path::new(LOCK).starts_with(image.canonical(&mount.destination)?);
        let is_writable_tmpfs =
            mount.kind == "tmpfs" && !mount.has_option(&["ro"]) && !mount.is_bind();
        if mount.has_option(&["shared", "rshared"]) || covers && !is_writable_tmpfs {
            return Ok(false);
        }
    }
    let kind_of = |path| container.root.join(path).symlink_metadata().map(|it| it.file_type());
    Ok(kind_of("run").is_ok_and(|kind| kind.is_dir())
        && kind_of("run/xtables.lock").ok().is_none_or(|kind| kind.is_file()))
}

fn tmpfs() -> Mount {
    let options = ["nosuid", "nodev", "noexec", "mode=755", "size=64k"];
    Mount {
        destination: TOP.into(),
        kind: "tmpfs".into(),
        source: TMPFS_NAME.into(),
        options: Some(options.map(String::from).into()),
    }
}

fn bind(source: &Path, destination: impl Into<PathBuf>) -> Mount {
    Mount {
        destination: destination.into(),
        kind: "bind".into(),
        source: source.into(),
        options: Some(BIND_OPTIONS.map(String::from).into()),
    }
}

/// A lock works on a file that is read-only.
fn lock_at(destination: impl Into<PathBuf>) -> Mount {
    let mut mount = bind(LOCK.as_ref(), destination);
    mount.options.get_or_insert_default().push("noexec".into());
    mount
}
