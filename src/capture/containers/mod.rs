//! The running containers, from /proc and the engines' state on disk. Nothing of a container's is run,
//! and no engine is asked.

mod binaries;
mod engines;
mod facts;
mod processes;
mod setup;
mod wrapper;

use std::io;
use std::path::PathBuf;

use super::iptables::Version;
use super::kernel::Inventory;
use super::{Captured, Key, Machine, ReadError, direct, own_container};
use crate::exec::{host_root, lock};
use crate::model::{Backend, Family};
use crate::proxy::Host;
use crate::runtime::tree::Tree;
use binaries::Binaries;
use engines::Engines;
pub use facts::*;
use processes::{Processes, has_ended};
use setup::Lock;

/// The containers that may write rules, and what they are compared with.
pub fn survey(machine: &Machine) -> Captured<Survey> {
    machine.fact(Key::new("containers"), |live| {
        read_survey(&live.host, live.host.live()?.backend).map_err(could_not_read)
    })
}

/// The backends that a container would find missing from the kernel. That loads nf_tables when a
/// container asks for it, but never ip_tables.
pub fn missing_backends(machine: &Machine) -> Captured<Vec<Backend>> {
    let (has_legacy, has_nft) = machine.fact(Key::new("backends-in-use"), |live| {
        Ok((live.host.listing()?.supports(Family::Ip), live.host.nft()?.is_active()))
    })?;
    let can_load_nft = || Inventory::new(machine)?.has("nf_tables", "CONFIG_NF_TABLES");
    let mut missing = Vec::new();
    missing.extend((!has_legacy).then_some(Backend::Legacy));
    missing.extend((!has_nft && can_load_nft()? == Some(false)).then_some(Backend::Nft));
    Ok(missing)
}

/// Every running container, with or without NET_ADMIN, by PID. A diagnosis calls it only inside a read.
pub fn running() -> Captured<Vec<(u32, Identity)>> {
    let processes = Processes::read().map_err(could_not_read)?;
    let root = host_tree().map_err(could_not_read)?.id;
    let mut engines = Engines::new(&processes, root);
    let firsts = processes.containers(root).into_iter().map(|group| group.first);
    let mut all = Vec::from_iter(firsts.map(|first| (first.pid, engines.identify(first))));
    all.sort_by_key(|&(pid, _)| pid);
    Ok(all)
}

fn read_survey(host: &Host, backend: Backend) -> io::Result<Survey> {
    let processes = Processes::read()?;
    let tree = host_tree()?;
    let groups = processes.containers(tree.id);
    // A container that runs containers of its own, as a node of kind does, is their host.
    let is_a_host = !groups.is_empty() && Tree::open("/")?.id == tree.id;
    if !is_a_host && !sees_all_processes()? && is_in_a_container(host).map_err(io::Error::other)? {
        return Ok(Survey { is_confined: true, ..Survey::default() });
    }

    let hosts_lock = Lock::find(&tree, lock::LOCK.as_ref())?;
    let mut engines = Engines::new(&processes, tree.id);
    let mut binaries = Binaries::default();
    let mut containers = Vec::new();
    for group in groups.iter().filter(|group| group.has_net_admin()) {
        let setup = match setup::read(group, hosts_lock.as_ref(), &mut binaries).transpose() {
            None => continue,
            Some(Err(error)) if has_ended(&error) => continue,
            Some(setup) => setup,
        };
        let identity = engines.identify(group.first);
        let inside = match setup {
            Ok(setup) if wrapper::may_help(&setup, backend) => {
                let obstacle = wrapper::obstacle(group, &setup, identity.bundle.as_deref(), host);
                Inside::Seen(Box::new(Setup { obstacle, ..setup }))
            }
            Ok(setup) => Inside::Seen(Box::new(setup)),
            Err(error) => Inside::Unreadable(errno(&error).desc().into()),
        };
        containers.push(Container { pid: group.first.pid, identity, inside });
    }
    let sandboxed = |(pid, identity)| Container { pid, identity, inside: Inside::Sandboxed };
    containers.extend(engines.sandboxed().into_iter().map(sandboxed));
    containers.sort_by_key(|container| container.pid);

    let directories = host_root::PATH.map(PathBuf::from);
    let hosts = match setup::real_binaries(&tree, &directories, &mut binaries) {
        Err(error) if direct::is_unseen(errno(&error)) => Vec::new(),
        hosts => hosts?,
    };
    Ok(Survey {
        containers,
        hidden_processes: processes.hidden,
        nft_version: hosts.iter().find_map(|real| real.version),
        is_confined: false,
    })
}

fn is_in_a_container(host: &Host) -> Captured<bool> {
    match host.root()? {
        Some(root) => own_container::is_containerized(Some(root)),
        None => own_container::is_run_by_an_engine(),
    }
}

/// PID 1's root, which a pod with `hostPID` sees too. A caller that may not see it takes its own.
fn host_tree() -> io::Result<Tree> {
    match Tree::open("/proc/1/root") {
        Err(error) if direct::is_unseen(errno(&error)) => Tree::open("/"),
        tree => tree,
    }
}

fn sees_all_processes() -> io::Result<bool> {
    match std::fs::read_link("/proc/self/ns/pid") {
        Err(error) if direct::is_unseen(errno(&error)) => Ok(false),
        namespace => Ok(namespace?.as_os_str() == host_root::INITIAL_PID_NAMESPACE),
    }
}

fn errno(error: &io::Error) -> nix::Error {
    nix::Error::from_raw(error.raw_os_error().unwrap_or(libc::EINVAL))
}

fn could_not_read(error: io::Error) -> ReadError {
    ReadError::refused("reading the processes in /proc", errno(&error))
}
