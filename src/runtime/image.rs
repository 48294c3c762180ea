//! A container's iptables, as its files show it. Every path is resolved inside its root, and nothing is run.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::errno::Errno;

use super::Container;
use super::error::{Error, at};
use super::tree::{Entry, Tree};
use crate::exec::elf::{self, Elf, Source};
use crate::exec::libraries::Loading;
use crate::exec::{self, Root, host_root, hosts};
use crate::model::{Backend, Tool, multi};
use crate::os::privilege::has_file_capabilities;

/// An image decides how large its files are, so larger ones are not read. No iptables comes near it.
const LARGEST_BINARY: u64 = 64 << 20;
/// How much of an entry script is read.
const LONGEST_SCRIPT: u64 = 64 << 10;
/// How many words of the command are taken for possible scripts, as in `tini -- sh /entry.sh`.
const MOST_SCRIPTS: usize = 10;
const PACKAGE_MANAGERS: [&str; 8] =
    ["apt", "apt-get", "apk", "dnf", "microdnf", "tdnf", "yum", "zypper"];
/// Extensions that newer releases of iptables have dropped, as the kernel has.
const OBSOLETE_EXTENSIONS: [&str; 5] = ["CLUSTERIP", "MIRROR", "SAME", "ULOG", "unclean"];

pub struct Image<'a> {
    container: &'a Container,
    tree: Tree,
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
    /// The same file, as the source of a mount. In a running container, a link could take its place.
    pub on_host: PathBuf,
    pub is_elevated: bool,
    /// It has `$ORIGIN` in its run path.
    pub has_relative_libraries: bool,
    run_paths: Vec<OsString>,
}

impl MultiBinary {
    pub fn backend(&self) -> Option<Backend> {
        Backend::of_binary(&self.path)
    }
}

impl<'a> Image<'a> {
    pub fn of(container: &'a Container) -> Result<Self, Error> {
        Ok(Self { container, tree: Tree::open(&container.root).map_err(at(&container.root))? })
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        self.container.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Where a path of the container's ends.
    fn resolve(&self, path: &Path) -> Result<Option<Rc<Entry>>, Error> {
        self.tree.find(path).map_err(at(&self.on_host(path)))
    }

    /// The container's own name for where a path ends, or the path itself if it is not there yet.
    pub fn canonical(&self, path: &Path) -> Result<PathBuf, Error> {
        Ok(self.resolve(path)?.map_or(Path::new("/").join(path), |end| end.path.clone()))
    }

    /// Its PATH, and then root's usual one, which `sudo` and scripts bring back.
    fn directories(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.container.search_path().chain(host_root::PATH.map(Path::new))
    }

    fn find_program(&self, name: &str) -> Result<Option<Rc<Entry>>, Error> {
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
            let beside = command.as_ref().map(|end| end.path.with_file_name(name));
            let beside = beside.map(|path| self.resolve(&path)).transpose()?.flatten();
            let found = if beside.is_some() { beside } else { self.find_program(name)? };
            let Some(file) = found else { continue };
            if is_shim(&file) {
                return Ok(Iptables::Shim);
            }
            binaries.extend(self.multi_binary(name, &file)?);
        }
        let is_absent = command.is_none() && binaries.is_empty();
        Ok(if is_absent { Iptables::Absent } else { Iptables::Real(binaries) })
    }

    /// `None` if the file is no program, or if the name was a link to a program of another name,
    /// which may have other uses.
    fn multi_binary(&self, name: &'static str, file: &Entry) -> Result<Option<MultiBinary>, Error> {
        if !file.is_executable()
            || !file.path.ends_with(name)
            || file.metadata.len() > LARGEST_BINARY
        {
            return Ok(None);
        }
        let on_host = self.on_host(&file.path);
        let program = match Elf::parse(&OwnedFd::from(file.open().map_err(at(&on_host))?)) {
            Err(Errno::ENOEXEC) => return Ok(None),
            program => program.map_err(at(&on_host))?,
        };
        let is_set_id = file.metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
        let is_capable = has_file_capabilities(&file.in_open_directory()).map_err(at(&on_host))?;
        Ok(Some(MultiBinary {
            name,
            path: file.path.clone(),
            on_host,
            is_elevated: is_set_id || is_capable,
            has_relative_libraries: program
                .run_paths
                .iter()
                .any(|path| path.as_bytes().contains(&b'$')),
            run_paths: program.run_paths,
        }))
    }

    pub fn has_preloads(&self) -> Result<bool, Error> {
        let file = self.resolve("/etc/ld.so.preload".as_ref())?;
        Ok(file.is_some_and(|file| file.metadata.len() > 0))
    }

    /// An extension of `binary`'s that the host's binary lacks, such as one from xtables-addons.
    pub fn extension_missing_from(
        &self,
        binary: &MultiBinary,
        host: &Root,
        hosts_binary: &Path,
    ) -> Result<Option<OsString>, Error> {
        let hosts = hosts_extensions(host, hosts_binary)?;
        let is_missing = |name: &OsString| {
            !hosts.contains(name) && !OBSOLETE_EXTENSIONS.iter().any(|obsolete| name == obsolete)
        };
        // A binary without a directory of extensions has them built in.
        let own = if hosts.is_empty() { Vec::new() } else { self.extensions(binary) };
        Ok(own.into_iter().find(is_missing))
    }

    /// Those in the first directory of extensions among the binary's libraries.
    fn extensions(&self, binary: &MultiBinary) -> Vec<OsString> {
        let is_for_an_architecture = |path: &PathBuf| path.to_string_lossy().contains("-linux-");
        let mut libraries = Vec::from_iter(binary.run_paths.iter().map(PathBuf::from));
        for prefix in binary.path.ancestors().nth(2).into_iter().chain(["/", "/usr"].map(Path::new))
        {
            libraries.extend(
                self.tree.list(&prefix.join("lib")).into_iter().filter(is_for_an_architecture),
            );
            libraries.extend([prefix.join("lib64"), prefix.join("lib")]);
        }
        let in_each = |name| libraries.iter().map(move |directory| directory.join(name));
        let directories = ["xtables", "iptables"].into_iter().flat_map(in_each);
        let files =
            directories.map(|directory| self.tree.list(&directory)).find(|files| !files.is_empty());
        files.iter().flatten().filter_map(|file| extension_in(file)).collect()
    }

    /// Whether the command, or a script that it names, plainly has a package manager replace iptables.
    pub fn upgrades_at_start(&self) -> Result<bool, Error> {
        let command = self.container.command.join(" ");
        if replaces_iptables(&command) {
            return Ok(true);
        }
        let words =
            command.split(|letter: char| letter.is_whitespace() || ";&|\"'".contains(letter));
        let words = words.filter(|word| !word.is_empty() && !word.starts_with('-'));
        let mut working_directory = Path::new("/").join(&self.container.working_directory);
        let mut previous = "";
        for word in words.take(MOST_SCRIPTS) {
            if std::mem::replace(&mut previous, word) == "cd" {
                working_directory.push(word);
                continue;
            }
            // A shell also looks for a bare name in the working directory, as in `sh entry.sh`.
            let in_path = self.directories().filter(|_| !word.contains('/'));
            for directory in in_path.chain([working_directory.as_path()]) {
                let script = self.script(&directory.join(word))?;
                if script.is_some_and(|script| replaces_iptables(&script)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The start of the text file that the container will see at `path`.
    fn script(&self, path: &Path) -> Result<Option<String>, Error> {
        let end = self.canonical(path)?;
        let in_volume = self.container.volumes.iter().rev().find_map(|volume| {
            let rest =
                path.strip_prefix(&volume.destination).or(end.strip_prefix(&volume.destination));
            Some((&volume.source, rest.ok()?))
        });
        let open = |file: Rc<Entry>| file.open().ok().map(OwnedFd::from);
        let file = match in_volume {
            Some((source, rest)) if rest.as_os_str().is_empty() => elf::open(source).ok(),
            Some((source, rest)) => {
                Tree::open(source).and_then(|tree| tree.find(rest)).ok().flatten().and_then(open)
            }
            None => self.resolve(path)?.and_then(open),
        };
        let start = file.and_then(|file| file.read_at(0, LONGEST_SCRIPT).ok());
        let text = start.filter(|start| !start.starts_with(b"\x7fELF"));
        Ok(text.map(|text| String::from_utf8_lossy(&text).into()))
    }
}

fn is_shim(file: &Entry) -> bool {
    file.metadata.len() <= LARGEST_BINARY && exec::is_shim(&file.pinned())
}

fn hosts_extensions(root: &Root, binary: &Path) -> Result<Vec<OsString>, Error> {
    let loading = Loading::plan(root, binary)?;
    let Some(directory) = hosts::extensions(root, &loading.directories)? else { return Ok(vec![]) };
    let entries = directory.path.read_dir().map_err(at(&directory.path))?;
    Ok(entries.flatten().filter_map(|entry| extension_in(&entry.path())).collect())
}

/// The match or target for IPv4 or IPv6 that a file of this name holds, such as `comment`.
fn extension_in(file: &Path) -> Option<OsString> {
    let (prefix, name) = file.file_name()?.to_str()?.strip_suffix(".so")?.split_once('_')?;
    matches!(prefix, "libxt" | "libipt" | "libip6t").then(|| name.into())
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
