//! `binaries` and `version-skew`: the real iptables in this image, and the host's.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::backend::Backend;
use crate::cli::doctor::finding::{Finding, quote};
use crate::cli::doctor::node::Node;
use crate::cli::doctor::version::Version;
use crate::error::Probed;
use crate::invocation::Tool;
use crate::locate::{self, SYSTEM_DIRECTORIES};
use crate::probe::host_root;
use crate::program::Program;
use crate::text;

pub fn binaries(node: &Node) -> Probed<Finding> {
    let backend = node.backend()?;
    let binary = match Program::find(node.locator, Tool::IPTABLES, backend) {
        Ok(program) => text::path(&program.binary),
        Err(error) => return Ok(install(Finding::fail(error.to_string()), backend)),
    };
    let version = match &node.version {
        Some(Ok(version)) => *version,
        Some(Err(said)) => {
            let said = text::printable(said.trim_ascii());
            return Ok(install(
                Finding::fail(format!("{binary} does not report a version: {said}")),
                backend,
            ));
        }
        None => return Ok(Finding::unknown("the real binary has only just appeared")),
    };

    let strays = bypassing_links(node, backend);
    if let Some(directory) = strays.first().and_then(|link| link.parent()) {
        let names = super::list(strays.iter().map(|link| link.as_os_str().as_bytes()));
        let shim = node.locator.own_path().unwrap_or(Path::new("iptables-shim"));
        let [shim, directory] = [shim, directory].map(|path| quote(path.as_os_str().as_bytes()));
        let summary = format!(
            "the host uses {backend}, but these bypass the shim and lead to {} or nowhere: {names}",
            backend.other()
        );
        return Ok(Finding::warn(summary).run([format!("{shim} install {directory}")]));
    }
    let trouble = match (backend, version) {
        (Backend::Nft, Version(1, 8, 0..=3)) => "can hang, and its -C fails to find rules",
        (Backend::Nft, Version(1, 8, 10)) => {
            "has a -C that fails to find some rules, so callers add them again"
        }
        _ => return Ok(Finding::ok(format!("{binary} is iptables {version}"))),
    };
    let finding = Finding::warn(format!("{binary} is iptables {version}, which {trouble}"));
    Ok(install(finding.note("Move to iptables 1.8.9, or to 1.8.11 or later."), backend))
}

/// The links that a caller would reach, and that lead straight to the other backend or nowhere.
fn bypassing_links(node: &Node, backend: Backend) -> Vec<PathBuf> {
    let mut directories: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    directories.extend(node.locator.own_path().and_then(Path::parent).map(PathBuf::from));
    directories.extend(SYSTEM_DIRECTORIES.map(PathBuf::from));
    let reached = |tool: Tool| {
        directories
            .iter()
            .map(|directory| directory.join(tool.to_string()))
            .find(|link| link.symlink_metadata().is_ok())
    };
    let links = Tool::all().filter(|tool| !tool.is_optional()).filter_map(reached);
    links.filter(|link| !link.exists() || locate::leads_to(link) == Some(backend.other())).collect()
}

/// Adds the command that installs or upgrades iptables, with the package manager that is here.
fn install(finding: Finding, backend: Backend) -> Finding {
    let has = |program: &str| {
        SYSTEM_DIRECTORIES.iter().any(|directory| Path::new(directory).join(program).exists())
    };
    let command = if has("apt-get") {
        "apt-get install --reinstall iptables".into()
    } else if has("apk") {
        "apk add --upgrade iptables iptables-legacy".into()
    } else if has("dnf") {
        format!("dnf install iptables-{backend}")
    } else {
        return finding.note(format!("Rebuild this image with a working xtables-{backend}-multi."));
    };
    finding.run([command])
}

/// 1.8.8 began to write some matches as native expressions. An older iptables-nft drops those when
/// it rewrites a rule, which has turned kubelet's "DROP if marked" into a bare DROP.
pub fn version_skew(node: &Node) -> Probed<Finding> {
    const NEW_ENCODING: Version = Version(1, 8, 8);
    let Some(root) = node.host.root()? else {
        return Ok(Finding::skip("the host's root is not visible (IPTABLES_SHIM_HOST_ROOT)"));
    };
    let Some(binary) = host_root::iptables(root)? else {
        return Ok(Finding::skip("the host has no iptables of its own"));
    };
    let backend = node.backend()?;
    if backend == Backend::Legacy {
        return Ok(Finding::ok("no pair of versions is known to corrupt legacy rules"));
    }
    // The host's iptables may itself be a wrapper, with the real binary beside it.
    let beside = binary.with_file_name("xtables-nft-multi");
    let real = if Backend::of_binary(&binary).is_none() && !beside.is_symlink() && beside.exists() {
        beside
    } else {
        binary
    };
    let Some(hosts) = Version::by_reading(&real) else {
        return Ok(Finding::unknown(format!("{} shows no version", text::path(&real))));
    };
    let Some(Ok(ours)) = node.version else {
        return Ok(Finding::unknown("this image has no working iptables"));
    };
    let pair = format!("iptables is {ours} here and {hosts} on the host");
    if ours >= NEW_ENCODING || hosts < NEW_ENCODING {
        return Ok(Finding::ok(pair));
    }
    let finding = Finding::fail(format!(
        "{pair}; rewriting the host's rules can lose a match and leave a bare DROP"
    ));
    Ok(install(
        finding.note(format!("Move this image to iptables {NEW_ENCODING} or later.")),
        backend,
    ))
}
