//! A container's iptables, as its files show it. Every path is resolved inside its root, and nothing is run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Container;
use super::error::{Error, at};
use crate::exec::elf::{self, Elf, Source};
use crate::exec::libraries::Loading;
use crate::exec::{self, Root, Unusable, host_root, hosts};
use crate::model::{Backend, Tool, multi};

/// An image decides how large its files are, so larger ones are not read. No iptables comes near it.
const LARGEST_BINARY: u64 = 64 << 20;
/// How much of an entry script is read.
const LONGEST_SCRIPT: u64 = 64 << 10;
/// How many words of the command are taken for possible scripts, as in `tini -- sh /entry.sh`.
const MOST_SCRIPTS: usize = 6;
const PACKAGE_MANAGERS: [&str; 8] =
    ["apt", "apt-get", "apk", "dnf", "microdnf", "tdnf", "yum", "zypper"];
/// Extensions that newer releases of iptables have dropped, as the kernel has.
const OBSOLETE_EXTENSIONS: [&str; 5] = ["CLUSTERIP", "MIRROR", "SAME", "ULOG", "unclean"];

pub struct Image<'a> {
    container: &'a Container,
    root: Root<'a>,
}

pub enum Iptables {
    Absent,
    /// Any release of it.
    Shim,
    /// The multi binaries, of which there may be none.
    Real(Vec<MultiBinary>),
}

#[derive(Clone, Debug)]
pub struct MultiBinary {
    pub name: &'static str,
    /// In the container, with every link resolved.
    pub path: PathBuf,
    /// The same file, as this process can open it.
    pub on_host: PathBuf,
    pub is_elevated: bool,
    /// It has `$ORIGIN` in its run path.
    pub has_relative_libraries: bool,
}

impl MultiBinary {
    pub fn backend(&self) -> Option<Backend> {
        Backend::of_binary(&self.path)
    }
}

impl<'a> Image<'a> {
    pub fn of(container: &'a Container) -> Self {
        Self { container, root: Root::new(&container.root) }
    }

    /// Where a path of the container's ends, as this process can open it.
    fn resolve(&self, path: &Path) -> Result<Option<PathBuf>, Error> {
        Ok(self.root.lookup(path)?.map(|entry| entry.path))
    }

    /// The container's own name for where a path ends, or the path itself if it is not there yet.
    pub fn canonical(&self, path: &Path) -> Result<PathBuf, Error> {
        Ok(self.resolve(path)?.map_or(Path::new("/").join(path), |end| self.root.on_host(&end)))
    }

    /// Its PATH, and then root's usual one, which `sudo` and scripts bring back.
    fn directories(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.container.search_path().chain(host_root::PATH.map(Path::new))
    }

    fn find_program(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        let mut paths = self.directories().map(|directory| directory.join(name));
        paths.find_map(|path| self.resolve(&path).transpose()).transpose()
    }

    pub fn iptables(&self) -> Result<Iptables, Error> {
        let command = self.find_program("iptables")?;
        if command.as_deref().is_some_and(is_shim) {
            return Ok(Iptables::Shim);
        }
        let mut binaries = Vec::new();
        for name in multi::NAMES {
            // The command may lead out of PATH, to a bundle such as k3s's.
            let beside = command.as_ref().map(|end| self.root.on_host(&end.with_file_name(name)));
            let beside = beside.map(|path| self.resolve(&path)).transpose()?.flatten();
            let found = if beside.is_some() { beside } else { self.find_program(name)? };
            let Some(file) = found else { continue };
            if is_shim(&file) {
                return Ok(Iptables::Shim);
            }
            binaries.extend(self.multi_binary(name, file)?);
        }
        let is_absent = command.is_none() && binaries.is_empty();
        Ok(if is_absent { Iptables::Absent } else { Iptables::Real(binaries) })
    }

    /// `None` if the file is no program, or if the name was a link to a program of another name,
    /// which may have other uses.
    fn multi_binary(
        &self,
        name: &'static str,
        file: PathBuf,
    ) -> Result<Option<MultiBinary>, Error> {
        let status = file.symlink_metadata().map_err(at(&file))?;
        let is_program = status.is_file() && status.mode() & 0o111 != 0;
        if !is_program || !file.ends_with(name) || status.len() > LARGEST_BINARY {
            return Ok(None);
        }
        let program = match Elf::read(&file) {
            Err(Unusable::Damaged(_)) => return Ok(None),
            program => program?,
        };
        let is_set_id = status.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
        Ok(Some(MultiBinary {
            name,
            path: self.root.on_host(&file),
            is_elevated: is_set_id || has_file_capabilities(&file)?,
            has_relative_libraries: program
                .run_paths
                .iter()
                .any(|path| path.as_bytes().contains(&b'$')),
            on_host: file,
        }))
    }

    pub fn has_preloads(&self) -> Result<bool, Error> {
        let file = self.resolve("/etc/ld.so.preload".as_ref())?;
        Ok(file.is_some_and(|file| file.metadata().is_ok_and(|status| status.len() > 0)))
    }

    /// An extension of `binary`'s that the host's binary lacks, such as one from xtables-addons.
    pub fn extension_missing_from(
        &self,
        binary: &MultiBinary,
        host: &Root,
        hosts_binary: &Path,
    ) -> Result<Option<OsString>, Error> {
        let hosts = extensions(host, hosts_binary)?;
        let is_missing = |name: &OsString| {
            !hosts.contains(name) && !OBSOLETE_EXTENSIONS.iter().any(|obsolete| name == obsolete)
        };
        // A binary without a directory of extensions has them built in.
        let own =
            if hosts.is_empty() { Vec::new() } else { extensions(&self.root, &binary.on_host)? };
        Ok(own.into_iter().find(is_missing))
    }

    /// Whether the command, or a script that it names, plainly has a package manager replace iptables.
    pub fn upgrades_at_start(&self) -> Result<bool, Error> {
        let command = &self.container.command;
        if replaces_iptables(&command.join(" ")) {
            return Ok(true);
        }
        let words = command.iter().flat_map(|argument| argument.split_whitespace());
        for word in words.take(MOST_SCRIPTS) {
            let file = if word.contains('/') {
                self.resolve(word.as_ref())
            } else {
                self.find_program(word)
            };
            let read = |file: PathBuf| elf::open(&file).ok()?.read_at(0, LONGEST_SCRIPT).ok();
            let script = file?.and_then(read).filter(|text| !text.starts_with(b"\x7fELF"));
            if script.is_some_and(|script| replaces_iptables(&String::from_utf8_lossy(&script))) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_shim(file: &Path) -> bool {
    file.metadata().is_ok_and(|status| status.len() <= LARGEST_BINARY) && exec::is_shim(file)
}

fn has_file_capabilities(file: &Path) -> Result<bool, Error> {
    crate::os::privilege::has_file_capabilities(file).map_err(at(file))
}

/// The matches and targets that a binary can load for IPv4 and IPv6, such as `comment`.
fn extensions(root: &Root, binary: &Path) -> Result<Vec<OsString>, Error> {
    let loading = Loading::plan(root, binary)?;
    let Some(directory) = hosts::extensions(root, &loading.directories)? else { return Ok(vec![]) };
    let entries = directory.path.read_dir().map_err(at(&directory.path))?;
    let name_in = |file: &str| {
        let (prefix, name) = file.strip_suffix(".so")?.split_once('_')?;
        matches!(prefix, "libxt" | "libipt" | "libip6t").then(|| name.into())
    };
    Ok(entries.flatten().filter_map(|entry| name_in(entry.file_name().to_str()?)).collect())
}

/// Whether a shell script has a package manager install iptables, or upgrade everything.
fn replaces_iptables(script: &str) -> bool {
    let script = script.replace("\\\n", " ");
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| line.split([';', '&', '|'])).any(|command| {
        let words: Vec<_> = command.split([' ', '\t', '"', '\'', '/', '=']).collect();
        let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
        // For apt and apk, `update` only fetches the index.
        let updates_all = has(&["update"]) && !has(&["apt", "apt-get", "apk"]);
        let upgrades_all = has(&["upgrade", "dist-upgrade", "full-upgrade"]) || updates_all;
        let installs_it = has(&["add", "install", "reinstall"])
            && words.iter().any(|word| word.starts_with(Tool::IPTABLES.program()));
        has(&PACKAGE_MANAGERS) && !has(&["echo", "printf"]) && (upgrades_all || installs_it)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_replaces_iptables_is_told_from_one_that_does_not() {
        for script in [
            "apt-get update && apt-get install -y curl \\\n iptables=1.8.9-2",
            "set -e\n/sbin/apk add --no-cache iptables-legacy; exec app",
            "sh -c \"apt-get -y dist-upgrade\"",
            "yum -y update",
        ] {
            assert!(replaces_iptables(script), "{script}");
        }
        for script in [
            "apt-get update && apt-get install -y curl && iptables -S",
            "# apk add iptables",
            "iptables -S || echo 'try apt install iptables'",
            "app upgrade",
        ] {
            assert!(!replaces_iptables(script), "{script}");
        }
    }
}
