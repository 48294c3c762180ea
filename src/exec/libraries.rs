//! Loading a binary of the host's with the host's loader and libraries, without chroot.
//!
//! A loader that misses a library goes on to the image's, and follows an absolute link back into the
//! image. So every library is found here first, inside the host's root.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::stat;

use super::elf::Elf;
use super::hosts::{Root, Unusable};
use crate::os::files;

pub struct Loading {
    /// The loader and its options.
    pub command: Vec<OsString>,
    /// The directories that it searches.
    pub directories: Vec<PathBuf>,
}

/// `named` is the loader as `binary` names it.
pub fn plan(root: Root, binary: &Path, elf: Elf, named: &Path) -> Result<Loading, Unusable> {
    let loader = root.resolve(named)?.ok_or_else(|| Unusable::Missing(named.into()))?;
    let is_musl = named.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-musl"));
    // glibc's loader reads this file whatever its options say.
    if !is_musl && stat("/etc/ld.so.preload").is_ok_and(|status| status.st_size > 0) {
        return Err(Unusable::ImagePreloads);
    }
    let directories = directories(root, binary, &elf, &loader)?;

    let (mut wanted, mut preloads, mut next) = (elf.libraries, Vec::new(), 0);
    while let Some(name) = wanted.get(next).map(PathBuf::from) {
        next += 1;
        // The loader answers to its own name, and musl's is the C library too.
        if named.ends_with(&name) || is_musl && name.as_os_str().as_bytes().starts_with(b"libc.") {
            continue;
        }
        let mut found = None;
        for link in directories.iter().map(|directory| directory.join(&name)) {
            let Some(file) = root.resolve_again(&link)? else { continue };
            let library = Root::read(&file)?;
            if library.architecture == elf.architecture {
                found = Some((link, file, library));
                break;
            }
        }
        let (link, file, library) = found.ok_or(Unusable::Missing(name))?;
        if !matches!((stat(&link), stat(&file)), (Ok(one), Ok(other)) if files::is_same(&one, &other))
        {
            // glibc knows a preloaded library by its soname, and never opens the link. musl does.
            if is_musl {
                return Err(Unusable::LinkLeavesRoot(link));
            }
            preloads.push(file);
        }
        for needed in library.libraries {
            wanted.extend(Some(needed).filter(|needed| !wanted.contains(needed)));
        }
    }

    let mut command = vec![loader.into(), "--library-path".into(), list(&directories)?];
    if !is_musl {
        command.extend(["--inhibit-cache", "--inhibit-rpath", ""].map(OsString::from));
    }
    if !preloads.is_empty() {
        command.extend(["--preload".into(), list(&preloads)?]);
    }
    Ok(Loading { command, directories })
}

/// Where the host keeps libraries: `lib/<triplet>` on Debian, `lib64` on Fedora, `lib` on Alpine,
/// each with or without `usr` before it. The loader is usually in one of them too.
fn directories(
    root: Root,
    binary: &Path,
    elf: &Elf,
    loader: &Path,
) -> Result<Vec<PathBuf>, Unusable> {
    let home = root.inside(loader).parent().unwrap_or(loader);
    let debians = match std::env::consts::ARCH {
        "x86" => "lib/i386-linux-gnu".into(),
        "arm" => "lib/arm-linux-gnueabihf".into(),
        "powerpc64" => "lib/powerpc64le-linux-gnu".into(),
        processor => format!("lib/{processor}-linux-gnu"),
    };
    let layouts = [
        home.strip_prefix("usr").unwrap_or(home),
        debians.as_ref(),
        "lib64".as_ref(),
        "lib".as_ref(),
    ];
    let origin = root.inside(binary).parent().unwrap_or(binary);
    let run_paths = elf
        .run_paths
        .iter()
        .map(Path::new)
        .map(|path| path.strip_prefix("$ORIGIN").map_or(path.into(), |rest| origin.join(rest)));
    // A binary under /usr/local has its libraries there.
    let prefixes = [origin.parent().unwrap_or(origin), Path::new(""), Path::new("usr")];
    let usual = prefixes.into_iter().flat_map(|prefix| layouts.map(|layout| prefix.join(layout)));
    let mut found = Vec::new();
    for candidate in run_paths.chain(usual) {
        found.extend(root.resolve(&candidate)?.filter(|directory| !found.contains(directory)));
    }
    Ok(found)
}

/// Paths joined by colons, as the loader takes them.
fn list(paths: &[PathBuf]) -> Result<OsString, Unusable> {
    let is_special =
        |path: &&PathBuf| path.as_os_str().as_bytes().iter().any(|byte| b":;$".contains(byte));
    if let Some(path) = paths.iter().find(is_special) {
        return Err(Unusable::AwkwardPath(path.clone()));
    }
    Ok(paths.iter().map(|path| path.as_os_str()).collect::<Vec<_>>().join(":".as_ref()))
}
