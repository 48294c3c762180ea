//! What to mount into a container so that its iptables becomes the shim, running the host's.
//!
//! The host's files are mounted by directory. A package upgrade replaces files, and a mounted file
//! would stay the old one beside new libraries.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use nix::sys::stat::stat;

use super::Error;
use crate::exec::elf::{Elf, Source};
use crate::exec::libraries::Loading;
use crate::exec::lock::LOCK;
use crate::exec::{Entry, MOST_LINKS, Root, Unusable, elf, hosts, mounted};
use crate::model::{Backend, Tool, multi};

/// Where images keep their multi binaries.
const IMAGE_DIRECTORIES: [&str; 3] = ["/usr/sbin", "/sbin", "/usr/bin"];
/// Where the six names go, for an image that has no iptables. In the directories above, they would keep
/// an entry script from relinking them, since a mount cannot be replaced.
const NAMES_DIRECTORY: &str = "/usr/local/sbin";
/// Where the shim's own commands, such as `doctor`, can be run in the container.
pub const SHIM: &str = "/.iptables-shim/iptables-shim";
/// These hold secrets or sockets, and are never mounted whole.
const TOO_BROAD: [&str; 8] = ["/", "/etc", "/run", "/var", "/var/lib", "/root", "/home", "/tmp"];
const DYNAMIC: &str =
    "this shim is linked dynamically, so most images cannot run it; use a release";
const REPLACEABLE: &str = "a user other than root could replace this shim, and so run code in the containers; move it to a directory of root's, such as /usr/local/bin, and let root own it";

/// One read-only bind mount.
pub struct Mount {
    /// On the host.
    pub source: PathBuf,
    /// In the container.
    pub target: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// The xtables lock, which may not exist yet.
    Lock,
}

pub struct Plan {
    pub mounts: Vec<Mount>,
    /// What makes this shim a poor one to mount.
    pub warnings: Vec<&'static str>,
}

impl Plan {
    /// The mounts for the host whose files are in `root`. `shim` is the shim's path on that host.
    pub fn new(root: &Root, shim: &Path) -> Result<Self, Error> {
        let found = root.lookup(shim)?.filter(|_| shim.is_absolute());
        let no_shim = || Error::NoShim(shim.into());
        let file = found.ok_or_else(no_shim)?.path;
        let program = read_shim(&file).ok_or_else(no_shim)?;
        let mut warnings = Vec::from_iter(program.loader.map(|_| DYNAMIC));
        let mut way = file.ancestors().filter(|path| path.starts_with(root.path));
        if !way.all(|path| stat(path).is_ok_and(mounted::only_root_writes)) {
            warnings.push(REPLACEABLE);
        }
        let shim = root.on_host(&file);
        let programs = |directory| multi::NAMES.map(|name| Path::new(directory).join(name));
        let tools = Tool::all().filter(|tool| !tool.is_optional());
        let names = tools.map(|tool| Path::new(NAMES_DIRECTORY).join(tool.to_string()));
        let targets = IMAGE_DIRECTORIES.iter().flat_map(programs).chain(names).chain([SHIM.into()]);
        let mount_shim = |target| Mount { source: shim.clone(), target, kind: Kind::File };
        let mut mounts: Vec<_> = targets.map(mount_shim).collect();

        mounts.extend(hosts_programs(root)?);
        for target in lock_targets(root)? {
            mounts.push(Mount { source: LOCK.into(), target, kind: Kind::Lock });
        }
        Ok(Self { mounts, warnings })
    }
}

/// The directories that hold the host's iptables, its links and its libraries.
pub fn hosts_programs(root: &Root) -> Result<Vec<Mount>, Error> {
    let mount = |(name, source): (PathBuf, PathBuf)| {
        if TOO_BROAD.iter().any(|broad| source == Path::new(broad)) {
            return Err(Error::TooBroad(source));
        }
        Ok(Mount { source, target: below_mount(&name), kind: Kind::Directory })
    };
    without_nested(directories(root)?).into_iter().map(mount).collect()
}

/// `None` unless the file is an executable shim, of a release that can work from these mounts. Those that
/// cannot are also the ones that do not know `mounted::IMAGE`.
fn read_shim(path: &Path) -> Option<Elf> {
    let file = elf::open(path).ok()?;
    let is_executable = stat(path).ok()?.st_mode & 0o111 != 0;
    let is_shim = is_executable && file.holds(mounted::IMAGE.as_bytes()).ok()?;
    is_shim.then(|| Elf::parse(&file).ok())?
}

/// Where the container needs the host's xtables lock. Only iptables-legacy takes it.
fn lock_targets(root: &Root) -> Result<Vec<PathBuf>, Error> {
    let legacy = hosts::find(root, Tool::IPTABLES, Backend::Legacy)?;
    let Some(legacy) = legacy else { return Ok(Vec::new()) };
    if root.lookup(LOCK)?.is_some_and(|lock| lock.path.is_dir()) {
        return Err(Error::LockIsDirectory);
    }
    let mut targets = vec![below_mount(LOCK.as_ref())];
    if !heeds_lock_variable(&legacy.path)? {
        targets.push(LOCK.into());
    }
    Ok(targets)
}

/// Before 1.8.6, iptables cannot be told where the lock is.
pub fn heeds_lock_variable(binary: &Path) -> Result<bool, Unusable> {
    let heeds = elf::open(binary).and_then(|file| file.holds(b"XTABLES_LOCKFILE"));
    heeds.map_err(Unusable::reading(binary))
}

/// Where the shim in a container looks for one of the host's paths.
pub fn below_mount(name: &Path) -> PathBuf {
    Path::new(mounted::HOST).join(name.strip_prefix("/").unwrap_or(name))
}

/// For each name that a lookup uses, the host's directory, with every link resolved.
type Sources = BTreeMap<PathBuf, PathBuf>;

/// The directories that calls read, found by making the lookups that calls make.
fn directories(root: &Root) -> Result<Sources, Error> {
    let mut sources = Sources::new();
    let mut binaries = Vec::new();
    let with_each_backend = |tool| Backend::BOTH.map(|backend| (tool, backend));
    for (tool, backend) in Tool::all().flat_map(with_each_backend) {
        // Where the host's link leads to this backend, `find` goes through that link.
        let Some(binary) = hosts::find(root, tool, backend)? else { continue };
        add_file(&mut sources, root, &binary)?;
        if !binaries.contains(&binary.path) {
            binaries.push(binary.path);
        }
    }
    if binaries.is_empty() {
        return Err(Error::NoIptables);
    }
    for binary in binaries {
        let loading = Loading::plan(root, &binary)?;
        // On arm64, the loader's name is a link directly in /lib, which holds far more than libraries.
        let loader =
            loading.loader_among_libraries(root, &binary)?.or_else(|| loading.loader.clone());
        for file in loader.iter().chain(&loading.libraries) {
            add_file(&mut sources, root, file)?;
        }
        if let Some(extensions) = hosts::extensions(root, &loading.directories)? {
            sources.insert(normalize(&extensions.name), root.on_host(&extensions.path));
        }
    }
    Ok(sources)
}

/// Adds the directory of a file, and of each link on the way to it.
///
/// A mount cannot reproduce a link such as `/lib`, so in the container that is a directory. A
/// relative link inside it then leads to another path than on the host, and both are followed.
fn add_file(sources: &mut Sources, root: &Root, file: &Entry) -> Result<(), Unusable> {
    let mut in_container = normalize(&file.name);
    let mut on_host = file.name.clone();
    for _ in 0..=MOST_LINKS {
        let name = on_host.file_name().unwrap_or_default().to_owned();
        on_host.pop();
        in_container.pop();
        let directory = root.lookup(&on_host)?.ok_or(Unusable::Missing(on_host))?.path;
        let source = root.on_host(&directory);
        sources.insert(in_container.clone(), source.clone());
        let Ok(target) = directory.join(name).read_link() else { break };
        (in_container, on_host) = (normalize(&in_container.join(&target)), source.join(target));
    }
    Ok(())
}

/// Each name and its source, but for names that the mount of a directory above them shows.
fn without_nested(sources: Sources) -> Sources {
    let mut kept = Sources::new();
    // A directory sorts before those inside it.
    for (name, source) in sources {
        let shown = kept.iter().find_map(|(top, at)| Some(at.join(name.strip_prefix(top).ok()?)));
        match shown {
            None => kept.insert(name, source),
            Some(shown) if shown == source => None,
            // The directory above shows it as a link, so it is needed where that link leads.
            Some(_) => kept.insert(source.clone(), source),
        };
    }
    kept
}

/// Removes each `..` with the name before it.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = normal.pop(),
            step => normal.push(step),
        }
    }
    normal
}
