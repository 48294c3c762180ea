//! The part of `binaries` that asks whether a caller's `iptables` reaches the shim, and through it the
//! host's backend.

use std::path::Path;

use crate::capture::binaries::{self, CommandInPath, HostMount};
use crate::capture::{own_container, shim};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result, words};
use crate::model::{Backend, text};

/// `IPTABLES_MODE`, which many images set for an entry script of their own.
pub fn contradicting_mode(node: &Node) -> Result<Option<Finding>> {
    let Some(forced) = shim::forced_backend(node.machine)? else { return Ok(None) };
    // Forcing a backend is also the remedy where the host cannot be probed.
    let Ok(host) = shim::unforced_host_backend(node.machine) else { return Ok(None) };
    if host.backend == forced || !host.has_evidence {
        return Ok(None);
    }
    let summary = format!(
        "IPTABLES_MODE sends calls to {forced}, but the host {} {}",
        if host.is_observed { "uses" } else { "seems to use" },
        host.backend
    );
    let finding = Finding::problem(host.is_observed, summary)
        .note("Remove it where it is set. If the image sets it, start the container with IPTABLES_MODE=auto.");
    Ok(Some(finding.run(["unset IPTABLES_MODE".into()])))
}

pub fn way_around_the_shim(node: &Node, backend: Backend) -> Result<Option<Finding>> {
    let commands = binaries::commands_in_path(node.machine)?;
    let is_mounted = binaries::host_mount(node.machine)? != HostMount::Absent;
    if let Some(finding) = commands.first().filter(|_| is_mounted).and_then(in_front_of_the_mount) {
        return Ok(Some(finding));
    }
    // The links that a caller would reach, and that lead straight to the other backend or nowhere.
    let other = backend.other();
    let bypasses = |link: &&CommandInPath| link.end.is_none() || link.leads_to == Some(other);
    let strays = Vec::from_iter(commands.iter().filter(bypasses).map(|link| &link.path));
    if let Some(directory) = strays.first().and_then(|link| link.parent()) {
        let names = words::some_of(strays.iter().map(|link| text::path(link)));
        let these = format!("these bypass the shim and lead to {other} or nowhere: {names}");
        let finding = Finding::warn(format!("the host uses {backend}, but {these}"));
        return Ok(Some(finding.run([install_into(node, directory)?])));
    }
    let is_wrapper = |command: &&CommandInPath| {
        command.is_beside_record
            && command.end.as_ref().is_some_and(|end| Backend::of_binary(end).is_none())
    };
    if let Some(CommandInPath { path, .. }) = commands.iter().find(is_wrapper) {
        let summary = format!("a wrapper has taken the shim's place as {}", text::path(path));
        let install = install_into(node, path.parent().unwrap_or(path))? + " --force";
        let finding = Finding::warn(format!("{summary}, and may name the wrong backend"));
        return Ok(Some(finding.note("Unless it is meant to be there:").suggest([install])));
    }
    if let Some(shadowed) = binaries::shadowed_install(node.machine)? {
        let install = install_into(node, &shadowed.ahead)?;
        return Ok(Some(Finding::warn(shadowed.summary).run([install])));
    }
    if let Some(binary) = binaries::overwritten_binary(node.machine)? {
        let cause = format!("an upgrade has put {} back in the shim's place", text::path(&binary));
        let finding = Finding::warn(format!("{cause}, so a link to it bypasses the shim"));
        let directory = binary.parent().unwrap_or(&binary);
        return Ok(Some(finding.run([install_into(node, directory)?])));
    }
    no_command(node, is_mounted)
}

fn in_front_of_the_mount(command: &CommandInPath) -> Option<Finding> {
    let end = command.end.as_ref()?;
    let path = text::path(&command.path);
    let file = text::path(end);
    let summary = match Backend::of_binary(end) {
        Some(_) => format!("{path} bypasses the shim, which is not mounted over {file}"),
        // It calls a backend by name, and the shim obeys that.
        None => format!("{path} is the wrapper {file}, which picks a backend before the shim can"),
    };
    Some(Finding::warn(summary).note(format!("Mount the shim over {file} too, read-only.")))
}

/// A host may keep its iptables where only its daemons find it, as k3s does.
fn no_command(node: &Node, is_mounted: bool) -> Result<Option<Finding>> {
    let is_container = is_mounted || own_container::confinement(node.machine)?.is_run_by_an_engine;
    if !is_container || binaries::has_iptables_in_path(node.machine)? {
        return Ok(None);
    }
    let finding = Finding::warn("no `iptables` is in this container's PATH, so a call of it fails");
    Ok(Some(match is_mounted {
        true => finding
            .note("The mounts put it in /usr/local/sbin. Add that to PATH, or print the mounts again."),
        false => finding
            .note("Put the directory of the links in PATH. If there are none, add this to the image's build:")
            .suggest([format!("{} install", own_command(node)?)]),
    }))
}

/// The shim's own file, as a word of a script.
pub fn own_command(node: &Node) -> Result<String> {
    let path = binaries::own_path(node.machine)?;
    Ok(quote_path(path.as_deref().unwrap_or(Path::new("iptables-shim"))))
}

fn install_into(node: &Node, directory: &Path) -> Result<String> {
    Ok(format!("{} install {}", own_command(node)?, quote_path(directory)))
}
