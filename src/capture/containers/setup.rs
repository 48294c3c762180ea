//! Where one container's iptables commands lead, and with which settings.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::binaries::{Binaries, Kind};
use super::facts::{Command, Mode, Placement, Program, Real, Setup, Shim};
use super::processes::Group;
use crate::exec::lock::LOCK;
use crate::exec::{host_root, mounted};
use crate::model::{Backend, Tool, multi};
use crate::runtime::tree::{Entry, FileId, Tree};

/// A file, or the name that it will have in its directory. The first legacy call creates the lock.
#[derive(PartialEq)]
pub enum Lock {
    File(FileId),
    Absent(FileId, PathBuf),
}

impl Lock {
    pub fn find(tree: &Tree, path: &Path) -> io::Result<Option<Self>> {
        if let Some(file) = tree.find(path)? {
            return Ok(Some(Self::File(file.id())));
        }
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(None);
        };
        Ok(tree.find(directory)?.map(|directory| Self::Absent(directory.id(), name.into())))
    }
}

/// `None` if the container cannot write rules, or has no iptables.
pub fn read(
    group: &Group,
    hosts_lock: Option<&Lock>,
    binaries: &mut Binaries,
) -> io::Result<Option<Setup>> {
    let is_in_hosts_network = group.first.shares("net")?;
    // A capability in another user namespace, as under rootless podman, does not reach the host's rules.
    if is_in_hosts_network && !group.first.shares("user")? {
        return Ok(None);
    }
    let tree = group.first.tree()?;
    let environment = group.main().words("environ")?;
    let reader = Reader { tree, environment, hosts_lock };
    let commands = reader.commands(binaries)?;
    if commands.is_empty() {
        return Ok(None);
    }
    let is_heeded = commands.iter().all(|command| match &command.program {
        Program::Real(real) => heed_lock_variable(&[*real]),
        Program::Shim(shim) => heed_lock_variable(&shim.binaries),
        _ => true,
    });
    let lock = reader.variable("XTABLES_LOCKFILE").filter(|_| is_heeded).unwrap_or(LOCK.as_ref());
    Ok(Some(Setup {
        is_in_hosts_network,
        has_net_raw: group.has_net_raw(),
        mode: reader.mode(),
        commands,
        has_hosts_lock: reader.is_hosts_lock(lock)?,
        obstacle: None,
    }))
}

fn heed_lock_variable(binaries: &[Real]) -> bool {
    binaries.iter().all(|real| !real.ignores_lock_variable)
}

/// A command in PATH.
struct Found {
    link: PathBuf,
    /// `None` if it leads to nothing that can be run.
    end: Option<Rc<Entry>>,
}

struct Reader<'a> {
    tree: Tree,
    environment: Vec<PathBuf>,
    hosts_lock: Option<&'a Lock>,
}

impl Reader<'_> {
    /// `None` if it is unset or empty.
    fn variable(&self, name: &str) -> Option<&Path> {
        let mut entries = self.environment.iter().map(|entry| entry.as_os_str().as_bytes());
        let value =
            entries.find_map(|one| one.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then(|| OsStr::from_bytes(value).as_ref())
    }

    fn word(&self, name: &str) -> String {
        let value = self.variable(name).map(Path::to_string_lossy);
        value.unwrap_or_default().trim().to_ascii_lowercase()
    }

    fn mode(&self) -> Mode {
        match self.word("IPTABLES_MODE").as_str() {
            "" | "auto" => Mode::Auto,
            word => Backend::from_typed(word).map_or(Mode::Invalid, Mode::Forced),
        }
    }

    fn is_hosts_lock(&self, path: &Path) -> io::Result<bool> {
        Ok(self.hosts_lock.is_some() && Lock::find(&self.tree, path)?.as_ref() == self.hosts_lock)
    }

    /// The directories of PATH that exist, each once. The usual ones follow: a program may call
    /// `/usr/sbin/iptables`, and one that sets its title in `ps` has overwritten its environment.
    fn directories(&self) -> io::Result<Vec<Rc<Entry>>> {
        let named = self.variable("PATH").into_iter().flat_map(std::env::split_paths);
        let mut paths = Vec::from_iter(named.filter(|path| path.is_absolute()));
        let usual = host_root::PATH.map(PathBuf::from);
        paths.extend(Vec::from_iter(usual.into_iter().filter(|path| !paths.contains(path))));
        let mut directories = Vec::<Rc<Entry>>::new();
        for path in paths {
            let is_new = |found: &Rc<Entry>| directories.iter().all(|one| one.path != found.path);
            let found = self.tree.find(path)?.filter(is_new);
            directories.extend(found);
        }
        Ok(directories)
    }

    fn commands(&self, binaries: &mut Binaries) -> io::Result<Vec<Command>> {
        let directories = self.directories()?;
        let mut commands = Vec::<Command>::new();
        for name in Tool::all().filter(|tool| !tool.is_optional()).map(|tool| tool.to_string()) {
            let Some(Found { link, end }) = self.look_up(&directories, &name)? else { continue };
            let path = end.as_ref().map_or(&link, |end| &end.path).to_string_lossy().into_owned();
            if commands.iter().any(|command| command.path == path) {
                continue;
            }
            let program = match &end {
                None => Program::Dangling,
                Some(end) => match binaries.kind(end)? {
                    Kind::Real(real) => Program::Real(real),
                    Kind::Shim => Program::Shim(self.shim(&link, &end.path, binaries)?),
                    Kind::Wrappers => Program::Wrappers,
                    Kind::Script => Program::Script,
                    Kind::Unrecognized => Program::Unrecognized,
                },
            };
            commands.push(Command { name, path, program });
        }
        Ok(commands)
    }

    /// The path that a shell would run, and its file. Failing that, one that is there and cannot be run.
    fn look_up(&self, directories: &[Rc<Entry>], name: &str) -> io::Result<Option<Found>> {
        let mut broken = None;
        for directory in directories {
            let Some(link) = self.tree.child(directory, name.as_ref())? else { continue };
            let end = self.tree.find(&link.path)?.filter(|end| end.is_executable());
            let found = Found { link: link.path.clone(), end };
            if found.end.is_some() {
                return Ok(Some(found));
            }
            broken.get_or_insert(found);
        }
        Ok(broken)
    }

    /// The shim at `file`, when it is called through `link`.
    fn shim(&self, link: &Path, file: &Path, binaries: &mut Binaries) -> io::Result<Shim> {
        let has_mount = self.tree.find(mounted::HOST)?.is_some();
        let placement = match self.tree.find(mounted::IMAGE)? {
            Some(_) => Placement::Injected,
            None if has_mount => Placement::Mounted,
            None => Placement::Installed,
        };
        let prefers_host = match self.word("IPTABLES_SHIM_PREFER").as_str() {
            "" => placement == Placement::Mounted,
            word => word == "host",
        };
        let mount = has_mount.then_some(mounted::HOST.as_ref());
        let named_root = self.variable("IPTABLES_SHIM_HOST_ROOT").filter(|_| prefers_host);
        let root = named_root.or(mount);

        let below = |root: &Path, path: &str| root.join(path.trim_start_matches('/'));
        let hosts = root.iter().flat_map(|root| host_root::PATH.map(|path| below(root, path)));
        let beside = [link, file].into_iter().filter_map(Path::parent);
        let usual = host_root::PATH.map(Path::new);
        let images = match self.variable("IPTABLES_SHIM_BIN_DIR") {
            Some(directory) => vec![directory],
            None => [Path::new(mounted::IMAGE)].into_iter().chain(beside).chain(usual).collect(),
        };
        let images = images.into_iter().map(PathBuf::from);
        let directories: Vec<_> = match prefers_host {
            true => hosts.chain(images).collect(),
            false => images.chain(hosts).collect(),
        };

        let binaries = real_binaries(&self.tree, &directories, binaries)?;
        let lent_lock =
            root.map(|root| below(root, LOCK)).filter(|_| heed_lock_variable(&binaries));
        let lent_lock = lent_lock.filter(|_| self.variable("XTABLES_LOCKFILE").is_none());
        Ok(Shim {
            placement,
            binaries,
            lends_hosts_lock: lent_lock.map_or(Ok(false), |lock| self.is_hosts_lock(&lock))?,
        })
    }
}

/// The first real binary of each backend in these directories.
pub fn real_binaries(
    tree: &Tree,
    directories: &[PathBuf],
    binaries: &mut Binaries,
) -> io::Result<Vec<Real>> {
    let mut found = Vec::<Real>::new();
    for directory in directories {
        if found.len() == Backend::BOTH.len() || tree.find(directory)?.is_none() {
            continue;
        }
        for backend in Backend::BOTH {
            let names = Tool::IPTABLES.real_names(backend);
            let kept = names.iter().map(|name| multi::kept_name(name));
            for name in names.iter().cloned().chain(kept) {
                if found.iter().any(|real| real.backend == backend) {
                    break;
                }
                let entry = tree.find(directory.join(name))?.filter(|entry| entry.is_executable());
                if let Some(Kind::Real(real)) = entry.map(|one| binaries.kind(&one)).transpose()? {
                    found.extend((real.backend == backend).then_some(real));
                }
            }
        }
    }
    Ok(found)
}
