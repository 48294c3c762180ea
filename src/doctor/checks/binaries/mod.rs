//! `binaries`: the real iptables that a call runs, and the links that lead to the shim.

mod links;

use std::ffi::OsStr;
use std::path::Path;

use super::kernel::parts::EXTENSIONS;
use crate::capture::binaries::{self, HostMount};
use crate::capture::iptables::{self, Version};
use crate::capture::lock::HOSTS_LOCK;
use crate::capture::{ReadError, kernel, own_container, shim};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result, Status, words};
use crate::model::{Backend, Family, text};

const MOUNT: &str = "Give this container the mounts that `iptables-shim mounts` prints on the host, read-only and not noexec.";
const REMOUNT: &str = "On the host, check that iptables works, and run `iptables-shim mounts` again. Then recreate this container.";
const REINSTALL_HOSTS: &str =
    "That is the host's binary, so reinstall or upgrade iptables on the host.";

pub fn check(node: &Node) -> Result<Finding> {
    let mode = match links::contradicting_mode(node)? {
        Some(finding) if finding.status == Status::Fail => return Ok(finding),
        warning => warning,
    };
    match real_binary(node) {
        Ok(finding) if finding.status == Status::Fail => Ok(finding),
        outcome => mode.or(stale_cdi_spec(node)?).map_or(outcome, Ok),
    }
}

fn real_binary(node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    let hosts_root = binaries::preferred_root(node.machine)?;
    let program = match binaries::real_binary(node.machine, backend)? {
        Ok(program) => program,
        Err(_) if node.is_nftables_only() == Ok(true) => {
            return Ok(Finding::skip("there is no iptables, and this node uses only nftables"));
        }
        Err(error) if error.is_images_fault => {
            return install(node, Finding::fail(error.cause), backend);
        }
        Err(error) if binaries::host_mount(node.machine)? != HostMount::Absent => {
            return Ok(Finding::fail(error.cause).note(REMOUNT));
        }
        Err(error) => return Ok(Finding::fail(error.cause).note(MOUNT)),
    };
    let binary = text::path(&program.path);
    let reinstall = |finding: Finding| match program.is_hosts {
        true => Ok(finding.note(REINSTALL_HOSTS)),
        false => install(node, finding, backend),
    };
    let version = match node.version()? {
        Ok(version) => *version,
        Err(said) => {
            let said = text::printable(said.trim_ascii());
            let summary = format!("{binary} does not report a version: {said}");
            return reinstall(Finding::fail(summary));
        }
    };

    let missing = missing_extensions(node, backend)?;
    if !missing.is_empty() {
        let names = words::some_of(missing);
        let finding = Finding::fail(format!("{binary} cannot load its extensions for {names}"))
            .note("They are the files libxt_*.so, in the xtables directory or in XTABLES_LIBDIR.");
        return reinstall(finding);
    }

    if let Some(finding) = links::way_around_the_shim(node, backend)? {
        return Ok(finding);
    }
    if let Some(root) = hosts_root.filter(|_| !program.is_hosts) {
        let lack = format!("{} has no {backend} iptables", text::path(&root));
        let question = "are the host's programs mounted there?";
        let finding = Finding::warn(format!("{lack}, so the image's {binary} runs; {question}"));
        return Ok(finding.note(MOUNT).note("If the host has none, unset IPTABLES_SHIM_PREFER."));
    }
    let trouble = match (backend, version) {
        (Backend::Nft, Version(1, 8, 0..=3)) => "can hang, and its -C fails to find rules",
        (Backend::Nft, Version(1, 8, 10)) => {
            "has a -C that fails to find some rules, so callers add them again"
        }
        (_, Version(1, 8, 12)) => {
            "refuses to run with file capabilities, as a non-root image needs"
        }
        _ => return Ok(Finding::ok(format!("{binary} is iptables {version}"))),
    };
    let finding = Finding::warn(format!("{binary} is iptables {version}, which {trouble}"));
    reinstall(finding.note("Move to iptables 1.8.9, or to 1.8.13 or later."))
}

/// The extensions that the kernel has and the real binary cannot load. Asking for an extension's help
/// loads it, and changes no rule.
fn missing_extensions(node: &Node, backend: Backend) -> Result<Vec<&'static str>> {
    let mut missing = Vec::new();
    for (name, ..) in EXTENSIONS {
        let is_target = name.starts_with(|first: char| first.is_ascii_uppercase());
        let arguments = [if is_target { "-j" } else { "-m" }, name, "--help"].map(OsStr::new);
        let answer = iptables::ask(node.machine, backend, Family::Ip, &arguments)?;
        // A target that cannot be loaded is taken for a chain, which has no help of its own.
        let has_help = answer.mentions(&format!("{name} target options"));
        let failed = match is_target {
            true => answer.mentions("Usage:") && !has_help,
            false => !answer.succeeded && answer.mentions("match"),
        };
        if !failed {
            continue;
        }
        match kernel::has_extension(node.machine, backend, Family::Ip, name) {
            // iptables says the same of one that the kernel lacks, which is for the `kernel` check.
            Ok(None | Some(false)) => {}
            Err(error @ ReadError::NotCaptured(_)) => return Err(error.into()),
            _ => missing.push(name),
        }
    }
    Ok(missing)
}

/// On the host: a CDI spec that an engine would refuse.
fn stale_cdi_spec(node: &Node) -> Result<Option<Finding>> {
    let sees_host = shim::host_root(node.machine)?.is_some();
    let confinement = own_container::confinement(node.machine)?;
    if !sees_host && confinement.is_run_by_an_engine {
        return Ok(None);
    }
    let Some(spec) = binaries::broken_cdi_spec(node.machine)? else { return Ok(None) };
    let gone = words::some_of(spec.gone.iter().map(|path| text::path(path)));
    let device = format!("the device of {}", text::path(&spec.path));
    let summary = format!("no container with {device} can start, because these are gone: {gone}");
    let finding = Finding::warn(summary);
    if sees_host && confinement.is_containerized {
        return Ok(Some(finding.note("Run doctor on the host, for the commands that fix it.")));
    }
    let mut commands = Vec::new();
    let lock = Path::new(HOSTS_LOCK);
    if spec.gone.iter().any(|path| **path == *lock) {
        commands.push(binaries::CREATE_LOCK.into());
    }
    if spec.gone.iter().any(|path| **path != *lock) {
        let shim = links::own_command(node)?;
        let path = quote_path(&spec.path);
        commands.push(format!("{shim} mounts --format cdi --output {path}"));
    }
    Ok(Some(finding.run(commands)))
}

/// Adds the command that installs or upgrades iptables, with the package manager that is here.
fn install(node: &Node, finding: Finding, backend: Backend) -> Result<Finding> {
    let has = |program| binaries::has_program(node.machine, program);
    let command = if has("apt-get")? {
        "apt-get install --reinstall iptables".into()
    } else if has("apk")? {
        "apk add --upgrade iptables iptables-legacy".into()
    } else if has("dnf")? {
        format!("dnf install iptables-{backend}")
    } else {
        return Ok(
            finding.note(format!("Rebuild this image with a working xtables-{backend}-multi."))
        );
    };
    Ok(finding.run([command]))
}
