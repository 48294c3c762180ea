//! `binaries`: the real iptables that a call runs, and the links that lead to the shim.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::sys::stat::stat;

use super::kernel::parts::EXTENSIONS;
use crate::capture::iptables::{self, Version};
use crate::capture::{kernel, own_container};
use crate::doctor::fixes::shell::quote_path;
use crate::doctor::{Finding, Node, Result, Status, words};
use crate::exec::lock::LOCK;
use crate::exec::mounted::{self, Mounted};
use crate::exec::{Error, Program, Root, locate};
use crate::install::{self, search_path};
use crate::model::{Backend, Family, Tool, text};
use crate::mounts::installed;
use crate::os::files::SYSTEM_DIRECTORIES;

const MOUNT: &str =
    "Mount the host's root read-only and not noexec, and name it in IPTABLES_SHIM_HOST_ROOT.";
const REMOUNT: &str = "On the host, check that iptables works, and run `iptables-shim mounts` again. Then recreate this container.";
const REINSTALL_HOSTS: &str =
    "That is the host's binary, so reinstall or upgrade iptables on the host.";

pub fn check(node: &Node) -> Result<Finding> {
    match real_binary(node) {
        Ok(finding) if finding.status == Status::Fail => Ok(finding),
        outcome => stale_cdi_spec(node).map_or(outcome, Ok),
    }
}

fn real_binary(node: &Node) -> Result<Finding> {
    let backend = node.backend()?;
    let hosts_root = node.locator.preferred_root().ok().flatten();
    let program = match Program::find(node.locator, Tool::IPTABLES, backend) {
        Ok(program) => program,
        Err(_) if node.is_nftables_only() == Ok(true) => {
            return Ok(Finding::skip("there is no iptables, and this node uses only nftables"));
        }
        Err(error @ (Error::NoBinary { .. } | Error::NotExecutable { .. })) => {
            return Ok(install(Finding::fail(error.to_string()), backend));
        }
        Err(error) if mounted::find() != Ok(Mounted::default()) => {
            return Ok(Finding::fail(error.to_string()).note(REMOUNT));
        }
        Err(error) => return Ok(Finding::fail(error.to_string()).note(MOUNT)),
    };
    let binary = text::path(&program.binary);
    let reinstall = |finding: Finding| match program.is_hosts {
        true => finding.note(REINSTALL_HOSTS),
        false => install(finding, backend),
    };
    let version = match node.version()? {
        Ok(version) => *version,
        Err(said) => {
            let said = text::printable(said.trim_ascii());
            let summary = format!("{binary} does not report a version: {said}");
            return Ok(reinstall(Finding::fail(summary)));
        }
    };

    let missing = missing_extensions(node, backend);
    if !missing.is_empty() {
        let names = words::some_of(missing);
        let finding = Finding::fail(format!("{binary} cannot load its extensions for {names}"))
            .note("They are the files libxt_*.so, in the xtables directory or in XTABLES_LIBDIR.");
        return Ok(reinstall(finding));
    }

    if let Some(finding) = uncovered_by_mount(node) {
        return Ok(finding);
    }
    // The links that a caller would reach, and that lead straight to the other backend or nowhere.
    let other = backend.other();
    let bypasses = |link: &PathBuf| !link.exists() || locate::leads_to(link) == Some(other);
    let strays = Vec::from_iter(commands_in_path(node).filter(bypasses));
    if let Some(directory) = strays.first().and_then(|link| link.parent()) {
        let names = words::some_of(strays.iter().map(|link| text::path(link)));
        let these = format!("these bypass the shim and lead to {other} or nowhere: {names}");
        let finding = Finding::warn(format!("the host uses {backend}, but {these}"));
        return Ok(finding.run([install_into(node, directory)]));
    }
    if let Some(finding) = unreached_links(node) {
        return Ok(finding);
    }
    if let Some(root) = hosts_root.filter(|_| !program.is_hosts) {
        let lack = format!("{} has no {backend} iptables", text::path(root.path));
        let question = "is the host's root mounted there?";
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
    Ok(reinstall(finding.note("Move to iptables 1.8.9, or to 1.8.13 or later.")))
}

/// The extensions that the kernel has and the real binary cannot load. Asking for an extension's help
/// loads it, and changes no rule.
fn missing_extensions(node: &Node, backend: Backend) -> Vec<&'static str> {
    let is_missing = |name: &&str| {
        let is_target = name.starts_with(|first: char| first.is_ascii_uppercase());
        let arguments = [if is_target { "-j" } else { "-m" }, name, "--help"].map(OsStr::new);
        let answer = iptables::ask(node.locator, backend, Family::Ip, &arguments);
        // A target that cannot be loaded is taken for a chain, which has no help of its own.
        let has_help = answer.mentions(&format!("{name} target options"));
        let failed = match is_target {
            true => answer.mentions("Usage:") && !has_help,
            false => !answer.succeeded && answer.mentions("match"),
        };
        // iptables says the same of one that the kernel lacks, which is for the `kernel` check.
        let in_kernel = || kernel::has_extension(backend, Family::Ip, name);
        failed && !matches!(in_kernel(), Ok(None | Some(false)))
    };
    EXTENSIONS.iter().map(|&(name, ..)| name).filter(is_missing).collect()
}

fn install_into(node: &Node, directory: &Path) -> String {
    let shim = node.locator.own_path().unwrap_or(Path::new("iptables-shim"));
    format!("{} install {}", quote_path(shim), quote_path(directory))
}

/// An install in one system directory, such as an unmerged /sbin, behind another's `iptables` in PATH.
/// A bundle's directory is left out, since its own program puts it in PATH.
fn unreached_links(node: &Node) -> Option<Finding> {
    let (shim, _) = install::own_place(node.locator).ok()?;
    let directory = install::installed_directory(node.locator).ok()?.canonicalize().ok()?;
    let is_systems =
        SYSTEM_DIRECTORIES.iter().chain(&["/"]).any(|known| directory == Path::new(known));
    let is_installed = directory.join("iptables").canonicalize().is_ok_and(|end| end == shim);
    let miss = search_path::miss(&directory, shim).filter(|_| is_systems && is_installed)?;
    let ahead = miss.found.as_ref().filter(|found| found.is_absolute())?.parent()?;
    Some(Finding::warn(miss.to_string()).run([install_into(node, ahead)]))
}

/// On the host: a CDI spec that an engine would refuse.
fn stale_cdi_spec(node: &Node) -> Option<Finding> {
    let root = node.host.root().ok()?;
    if root.is_none() && own_container::is_run_by_an_engine() {
        return None;
    }
    let spec = installed::stale_spec(&Root::new(root.unwrap_or(Path::new("/"))))?;
    let gone = words::some_of(spec.gone.iter().map(|path| text::path(path)));
    let device = format!("the device of {}", text::path(&spec.path));
    let summary = format!("no container with {device} can start, because these are gone: {gone}");
    let finding = Finding::warn(summary);
    if root.is_some() && own_container::is_containerized(root) {
        return Some(finding.note("Run doctor on the host, for the commands that fix it."));
    }
    let mut commands = Vec::new();
    if spec.gone.iter().any(|path| path == Path::new(LOCK)) {
        commands.push(installed::CREATE_LOCK.into());
    }
    if spec.gone != [Path::new(LOCK)] {
        let [shim, path] = [node.locator.own_path()?, &spec.path].map(quote_path);
        // The old spec stays if there is no new one.
        commands.push(format!("{shim} mounts --format cdi >{path}.new && mv {path}.new {path}"));
    }
    Some(finding.run(commands))
}

/// In a container with the mounts: a real binary in a place that they do not cover.
fn uncovered_by_mount(node: &Node) -> Option<Finding> {
    let command = commands_in_path(node)
        .next()
        .filter(|_| mounted::find().is_ok_and(|mounted| mounted.host))?;
    let binary = command.canonicalize().ok().filter(|file| Backend::of_binary(file).is_some())?;
    let [command, binary] = [command, binary].map(|path| text::path(&path));
    let summary = format!("{command} bypasses the shim, which is not mounted over {binary}");
    Some(Finding::warn(summary).note(format!("Mount the shim over {binary} too, read-only.")))
}

/// What a caller would reach under each of the six names, unless it is the shim. The shim can be
/// mounted over a file with a real binary's name.
fn commands_in_path(node: &Node) -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut directories = Vec::from_iter(std::env::split_paths(&path));
    // The fix installs into the directory of the link that is found, and may be run from anywhere.
    directories.retain(|directory| directory.is_absolute());
    directories.extend(node.locator.own_path().and_then(Path::parent).map(PathBuf::from));
    directories.extend(SYSTEM_DIRECTORIES.map(PathBuf::from));
    let reached = move |tool: Tool| {
        let mut links = directories.iter().map(|directory| directory.join(tool.to_string()));
        links.find(|link| link.symlink_metadata().is_ok())
    };
    let links = Tool::all().filter(|tool| !tool.is_optional()).filter_map(reached);
    links.filter(|link| !stat(link).is_ok_and(|file| node.locator.is_the_shim(&file)))
}

/// Adds the command that installs or upgrades iptables, with the package manager that is here.
fn install(finding: Finding, backend: Backend) -> Finding {
    let has = |program| SYSTEM_DIRECTORIES.iter().any(|one| Path::new(one).join(program).exists());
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
