//! Loading a binary of the host's with the host's loader and libraries, without chroot.
//!
//! A loader that misses a library goes on to the image's, and follows an absolute link back into the
//! image. It crashes on a file that is cut short. So every file is found and checked here first.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::stat;

use super::elf::Elf;
use super::{Entry, Root, Unusable, Usable};
use crate::os::files;

/// What it takes to run one binary.
#[derive(Default)]
pub struct Loading {
    /// A static binary has none.
    pub loader: Option<Entry>,
    pub libraries: Vec<Entry>,
    /// Where libraries are searched for.
    pub directories: Vec<Entry>,
    /// The libraries that the loader would not find itself, because a link to them leaves the root.
    preloads: Vec<PathBuf>,
    is_musl: bool,
}

impl Loading {
    pub fn plan(root: &Root, binary: &Path) -> Usable<Self> {
        let program = Elf::read(binary)?;
        let mut plan = Self::default();
        let Some(name) = program.loader.as_ref().map(Path::new) else {
            plan.add_directories(root, ["usr/lib64", "usr/lib", "lib"].map(PathBuf::from).into())?;
            return Ok(plan);
        };
        let loader =
            find_loader(root, binary, name)?.ok_or_else(|| Unusable::Missing(name.into()))?;
        Elf::read(&loader.path)?;
        plan.is_musl = name.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-musl"));
        plan.add_directories(root, run_paths(root, binary, &program))?;
        plan.add_directories(root, usual_directories(root, binary, &loader.path))?;
        plan.loader = Some(loader);

        let mut wanted = program.libraries.clone();
        let mut next = 0;
        while let Some(library) = wanted.get(next) {
            next += 1;
            // The loader answers to its own name, and musl's is the C library too.
            if name.ends_with(library) || plan.is_musl && library.as_bytes().starts_with(b"libc.") {
                continue;
            }
            for needed in plan.add_library(root, library, &program)? {
                wanted.extend(Some(needed).filter(|needed| !wanted.contains(needed)));
            }
        }
        Ok(plan)
    }

    /// The loader under its name in a directory of libraries, if it is there too. Calls find it there,
    /// so the directory of its usual name need not be mounted.
    #[cfg(feature = "cli")]
    pub fn loader_among_libraries(&self, root: &Root, binary: &Path) -> Usable<Option<Entry>> {
        let Some(loader) = &self.loader else { return Ok(None) };
        let found = find_among_libraries(root, binary, &loader.name)?;
        Ok(found.filter(|found| found.path == loader.path))
    }

    /// The loader and its options, which go before the binary's path. Empty for a static binary.
    pub(super) fn command(&self) -> Usable<Vec<OsString>> {
        let Some(loader) = &self.loader else { return Ok(Vec::new()) };
        let search = list(self.directories.iter().map(|directory| &directory.path), b":;$")?;
        let mut command = vec![loader.path.clone().into(), "--library-path".into(), search];
        if !self.is_musl {
            // glibc's loader reads this file whatever its options say.
            if stat("/etc/ld.so.preload").is_ok_and(|status| status.st_size > 0) {
                return Err(Unusable::ImagePreloads);
            }
            command.extend(["--inhibit-cache", "--inhibit-rpath", ""].map(OsString::from));
        }
        if !self.preloads.is_empty() {
            command.extend(["--preload".into(), list(self.preloads.iter(), b": $")?]);
        }
        Ok(command)
    }

    /// Finds a library for `program`, and returns the names of the libraries that it needs in turn.
    fn add_library(&mut self, root: &Root, name: &OsStr, program: &Elf) -> Usable<Vec<OsString>> {
        for directory in &self.directories {
            let Some(found) = root.lookup(directory.name.join(name))? else { continue };
            let library = Elf::read(&found.path)?;
            if library.architecture != program.architecture {
                continue;
            }
            let link = directory.path.join(name);
            let ends = stat(&link).ok().zip(stat(&found.path).ok());
            if !ends.is_some_and(|(one, other)| files::is_same(&one, &other)) {
                // glibc knows a preloaded library by its soname, and never opens the link. musl does.
                if self.is_musl {
                    return Err(Unusable::LinkLeavesRoot(link));
                }
                self.preloads.push(found.path.clone());
            }
            // On NixOS, only a library's own run path leads to the libraries that it needs.
            self.add_directories(root, run_paths(root, &found.path, &library))?;
            self.libraries.push(found);
            return Ok(library.libraries);
        }
        Err(Unusable::Missing(name.into()))
    }

    fn add_directories(&mut self, root: &Root, names: Vec<PathBuf>) -> Usable<()> {
        for name in names {
            let is_new = |found: &Entry| self.directories.iter().all(|old| old.path != found.path);
            self.directories.extend(root.lookup(name)?.filter(is_new));
        }
        Ok(())
    }
}

/// The loader that `binary` calls `name`.
fn find_loader(root: &Root, binary: &Path, name: &Path) -> Usable<Option<Entry>> {
    match root.lookup(name)? {
        None => find_among_libraries(root, binary, name),
        found => Ok(found),
    }
}

/// Debian's loader is a link to a file of the same name in `lib/<triplet>`.
fn find_among_libraries(root: &Root, binary: &Path, loader: &Path) -> Usable<Option<Entry>> {
    let name = Path::new(&debians_layout()).join(loader.file_name().unwrap_or_default());
    let mut paths = prefixes(root, binary).into_iter().map(|prefix| prefix.join(&name));
    paths.find_map(|path| root.lookup(path).transpose()).transpose()
}

/// The directories that `file` asks the loader to search first.
fn run_paths(root: &Root, file: &Path, elf: &Elf) -> Vec<PathBuf> {
    let origin = root.on_host(file.parent().unwrap_or(file));
    let expand =
        |path: &Path| path.strip_prefix("$ORIGIN").map_or(path.into(), |rest| origin.join(rest));
    elf.run_paths.iter().map(Path::new).map(expand).collect()
}

/// Where the host keeps libraries: `lib/<triplet>` on Debian, `lib64` on Fedora, `lib` on Alpine,
/// each with or without `usr` before it. The loader is usually in one of them too.
fn usual_directories(root: &Root, binary: &Path, loader: &Path) -> Vec<PathBuf> {
    let beside_loader = root.on_host(loader.parent().unwrap_or(loader));
    let beside_loader = beside_loader.strip_prefix("/usr").or(beside_loader.strip_prefix("/"));
    let debians = debians_layout();
    let layouts = beside_loader.into_iter().chain([&debians, "lib64", "lib"].map(Path::new));
    let mut found = Vec::new();
    for prefix in prefixes(root, binary) {
        for path in layouts.clone().map(|layout| prefix.join(layout)) {
            found.extend(Some(path).filter(|path| !found.contains(path)));
        }
    }
    found
}

fn debians_layout() -> String {
    match std::env::consts::ARCH {
        "x86" => "lib/i386-linux-gnu".into(),
        "arm" => "lib/arm-linux-gnueabihf".into(),
        "powerpc64" => "lib/powerpc64le-linux-gnu".into(),
        processor => format!("lib/{processor}-linux-gnu"),
    }
}

/// What comes before `lib` in a library's path. A binary under /usr/local has its libraries there.
fn prefixes(root: &Root, binary: &Path) -> Vec<PathBuf> {
    let binary = root.on_host(binary);
    let own = binary.ancestors().nth(2);
    own.into_iter().chain(["/", "/usr"].map(Path::new)).map(PathBuf::from).collect()
}

/// Paths joined by colons. The loader would split or expand a path at any byte in `special`.
fn list<'a>(paths: impl Iterator<Item = &'a PathBuf>, special: &[u8]) -> Usable<OsString> {
    let paths: Vec<_> = paths.map(|path| path.as_os_str()).collect();
    match paths.iter().find(|path| path.as_bytes().iter().any(|byte| special.contains(byte))) {
        Some(path) => Err(Unusable::AwkwardPath(path.into())),
        None => Ok(paths.join(":".as_ref())),
    }
}
