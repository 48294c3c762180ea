//! Finding the real binary.

use std::iter;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{self, SFlag};
use once_cell::unsync::OnceCell;

use super::mounted::{self, Untrusted};
use super::{Error, HostRoot, MOST_LINKS, Root, host_root, hosts, is_shim, lock};
use crate::model::{Backend, Tool, multi, text};
use crate::os::files::SYSTEM_DIRECTORIES;
use crate::os::{self, files, with_retries};

/// What the caller has said about where the real binary is.
#[derive(Clone, Debug, Default)]
pub struct SearchSettings {
    /// `IPTABLES_SHIM_HOST_ROOT`, or else `mounted::HOST` if that is there.
    pub host_root: Option<PathBuf>,
    /// `IPTABLES_SHIM_BIN_DIR`
    pub bin_dir: Option<PathBuf>,
    /// `IPTABLES_SHIM_PREFER=host`, which is the default under the mounts of `iptables-shim mounts`.
    pub prefers_host: bool,
    /// The runtime wrapper has put the image's own binaries under `mounted::IMAGE`.
    pub is_injected: bool,
    /// The shim has more privilege than its caller, through file capabilities or set-uid.
    pub elevated: bool,
    /// The path by which the caller named the shim.
    pub called_link: Option<PathBuf>,
}

impl SearchSettings {
    /// Anyone can make a link, beside a program of their own for an elevated shim to run.
    fn trusted_link(&self) -> Option<&Path> {
        self.called_link.as_deref().filter(|_| !self.elevated)
    }
}

pub struct Locator<'a> {
    settings: &'a SearchSettings,
    link_directory: Option<&'a Path>,
    own_path: OnceCell<Option<PathBuf>>,
    host_root: OnceCell<HostRoot>,
}

enum Search {
    Found(PathBuf),
    NotExecutable(PathBuf),
    Nothing,
}

impl<'a> Locator<'a> {
    /// Searches on behalf of the link that this process was called through.
    pub fn new(settings: &'a SearchSettings) -> Self {
        let link_directory = settings.trusted_link().and_then(Path::parent);
        Self { settings, link_directory, own_path: OnceCell::new(), host_root: OnceCell::new() }
    }

    /// Searches as a call through a link in `directory` would.
    pub fn for_links_in(settings: &'a SearchSettings, directory: &'a Path) -> Self {
        Self { link_directory: Some(directory), ..Self::new(settings) }
    }

    pub fn link_directory(&self) -> Option<&Path> {
        let directory = self.link_directory?;
        Some(if directory == Path::new("") { Path::new(".") } else { directory })
    }

    /// The shim's own file, with every link resolved.
    pub fn own_path(&self) -> Option<&Path> {
        let without_proc = || self.settings.trusted_link()?.canonicalize().ok();
        self.own_path.get_or_init(|| std::env::current_exe().ok().or_else(without_proc)).as_deref()
    }

    pub fn host_root(&self) -> os::Result<&HostRoot> {
        self.host_root.get_or_try_init(|| host_root::find(self.settings.host_root.as_deref()))
    }

    /// The directories to search, in order. The shim's own is worked out only if the search gets there.
    fn directories(&self) -> Box<dyn Iterator<Item = &Path> + '_> {
        if let Some(directory) = &self.settings.bin_dir {
            return Box::new(iter::once(directory.as_path()));
        }
        let own_directory = iter::once_with(|| self.own_path()?.parent()).flatten();
        let system = SYSTEM_DIRECTORIES.into_iter().map(Path::new);
        let injected = self.settings.is_injected.then_some(Path::new(mounted::IMAGE));
        let nearest = injected.into_iter().chain(self.link_directory());
        Box::new(nearest.chain(own_directory).chain(system))
    }

    /// The host's root if it is visible, for a caller that cannot go on with a mistyped one.
    pub fn valid_host_root(&self) -> Result<Option<&Path>, Error> {
        match with_retries(|| self.host_root())? {
            HostRoot::Visible(root) => Ok(Some(root)),
            HostRoot::Unseen => Ok(None),
            HostRoot::Mistyped(root) => Err(Error::BadHostRoot(root.clone())),
        }
    }

    /// The root whose binaries come before the image's, if the host's are preferred.
    pub fn preferred_root(&self) -> Result<Option<Root<'_>>, Error> {
        let root = || self.valid_host_root()?.map(Root::new).ok_or(Error::HostRootUnset);
        self.settings.prefers_host.then(root).transpose()
    }

    /// The root whose binaries and lock calls may use: the preferred one, or what the runtime wrapper
    /// shows of the host. That lends a binary only where the image has none.
    pub(super) fn lending_root(&self) -> Result<Option<Root<'_>>, Error> {
        let settings = self.settings;
        if settings.prefers_host || !settings.is_injected || settings.elevated {
            return self.preferred_root();
        }
        let is_mounted = settings.host_root.as_deref() == Some(Path::new(mounted::HOST));
        Ok(is_mounted.then(|| Root::new(Path::new(mounted::HOST))))
    }

    /// The file that iptables-legacy locks when it is run through the shim.
    pub fn lock_path(&self) -> PathBuf {
        let chosen = || lock::to_name(&self.lending_root().ok()??).ok()?;
        chosen().or_else(lock::named).unwrap_or(lock::LOCK.into())
    }

    /// Whether a call would find a binary. One of the host's that is unusable counts, so that the
    /// call ends with that error and not in the other backend.
    pub fn has(&self, backend: Backend) -> os::Result<bool> {
        let root = self.lending_root().ok().flatten();
        let has_it = |root| !matches!(hosts::find(&root, Tool::IPTABLES, backend), Ok(None));
        Ok(self.image_has(Tool::IPTABLES, backend)? || root.is_some_and(has_it))
    }

    pub(super) fn image_has(&self, tool: Tool, backend: Backend) -> os::Result<bool> {
        Ok(matches!(self.search(tool, backend)?, Search::Found(_)))
    }

    /// The backend that serves `tool` on a host that uses `backend`. arptables and ebtables fall back on
    /// the variant that is installed, and their -save and -restore must follow them to see the same rules.
    pub(super) fn variant(&self, tool: Tool, backend: Backend) -> Result<Backend, Error> {
        let is_absent = |backend| -> Result<bool, Error> {
            let hosts = self.preferred_root()?.map(|root| hosts::find(&root, tool.base(), backend));
            Ok(hosts.transpose()?.flatten().is_none()
                && matches!(with_retries(|| self.search(tool.base(), backend))?, Search::Nothing))
        };
        let falls_back = tool.is_optional() && is_absent(backend)? && !is_absent(backend.other())?;
        Ok(if falls_back { backend.other() } else { backend })
    }

    /// The image's binary for `tool` on a host that uses `backend`.
    pub fn find(&self, tool: Tool, backend: Backend) -> Result<PathBuf, Error> {
        self.find_exactly(tool, self.variant(tool, backend)?)
    }

    /// The image's binary for `tool` in `backend`, and in no other.
    pub(super) fn find_exactly(&self, tool: Tool, backend: Backend) -> Result<PathBuf, Error> {
        match with_retries(|| self.search(tool, backend))? {
            Search::Found(path) => Ok(path),
            Search::NotExecutable(path) => Err(Error::NotExecutable { path, errno: Errno::EACCES }),
            Search::Nothing => Err(self.missing(tool, backend)),
        }
    }

    fn search(&self, tool: Tool, backend: Backend) -> os::Result<Search> {
        let names = tool.real_names(backend);
        let mut outcome = Search::Nothing;
        let candidates = |directory| names.iter().map(move |name| Path::join(directory, name));
        for path in self.directories().flat_map(candidates) {
            let path = kept_in_place_of(&path)?.unwrap_or(path);
            let Some(entry) = files::visible(&path, stat::lstat(&path))? else { continue };
            let is_link = files::is_kind(&entry, SFlag::S_IFLNK);
            let status = if is_link { stat::stat(&path) } else { Ok(entry) };
            let Some(status) = files::visible(&path, status)? else { continue };
            let leads_away = || is_link && leads_to(&path) == Some(backend.other());
            if is_a_strangers(&path, &entry) || self.is_the_shim(&status) || leads_away() {
                continue;
            }
            if files::is_kind(&status, SFlag::S_IFREG) && status.st_mode & 0o111 != 0 {
                return Ok(Search::Found(path));
            }
            if matches!(outcome, Search::Nothing) {
                outcome = Search::NotExecutable(path);
            }
        }
        Ok(outcome)
    }

    fn missing(&self, tool: Tool, backend: Backend) -> Error {
        if let Ok(Some(root)) = self.preferred_root() {
            return Error::NoHostBinary { tool, backend, root: root.path.into() };
        }
        if let Err(Untrusted(directory)) = mounted::find() {
            return Error::UntrustedMount(directory.into());
        }
        let mut directories = Vec::new();
        for directory in self.directories().map(text::path) {
            directories.extend(Some(directory).filter(|new| !directories.contains(new)));
        }
        let names = tool.real_names(backend).join(" or ");
        Error::NoBinary { tool, backend, names, directories: directories.join(":") }
    }

    /// Whether `status` describes the file that this process runs from. The link that was called is
    /// cheaper to ask than /proc, but can only rule a file out: another process may have pinned it since.
    pub fn is_the_shim(&self, status: &stat::FileStat) -> bool {
        let is_it = |path: &Path| stat::stat(path).map(|own| files::is_same(&own, status));
        self.settings.called_link.as_deref().map(is_it) != Some(Ok(false))
            && is_it("/proc/self/exe".as_ref()) == Ok(true)
    }
}

/// The file that `install` has kept for a multi binary, unless a package manager has since written a
/// newer binary to `path`, or removed it.
fn kept_in_place_of(path: &Path) -> os::Result<Option<PathBuf>> {
    let Some(kept) = multi::kept_path(path) else { return Ok(None) };
    if files::visible(&kept, stat::lstat(&kept))?.is_none() {
        return Ok(None);
    }
    let Some(entry) = files::visible(path, stat::lstat(path))? else { return Ok(None) };
    let is_file = files::is_kind(&entry, SFlag::S_IFREG);
    Ok((!is_file || is_shim(path)).then_some(kept))
}

/// Whether another user put this entry into a directory that several users can write, such as /tmp.
/// A directory's owner is no stranger: that user could as well replace the link that was called.
fn is_a_strangers(path: &Path, entry: &stat::FileStat) -> bool {
    let owner = entry.st_uid;
    let is_private = |parent: stat::FileStat| parent.st_mode & 0o022 == 0 || parent.st_uid == owner;
    let is_trusted = owner == 0 || owner == nix::unistd::geteuid().as_raw();
    !is_trusted && !stat::stat(&path.with_file_name(".")).is_ok_and(is_private)
}

/// The backend of the real binary that a symlink ends at.
pub fn leads_to(link: &Path) -> Option<Backend> {
    link.is_symlink().then(|| Backend::of_binary(&link.canonicalize().ok()?))?
}

/// The first file with a multi binary's name that a link passes through, or ends at.
pub fn multi_on_the_way(link: &Path) -> Option<PathBuf> {
    let next = |link: &PathBuf| Some(link.with_file_name(files::read_link(link).ok()?));
    let mut steps = iter::successors(Some(link.to_owned()), next).take(MOST_LINKS);
    steps.find(|step| multi::name_of(step).is_some())
}
