//! The host's real binaries and extensions, for calls that run them in place of the image's.

use super::host_root::PATH;
use super::{Entry, FileKind, Root, Unusable, Usable};
use crate::model::{Backend, Tool, multi};

/// The binary that serves `tool`. Wrappers and shims are passed over.
pub fn find(root: &Root, tool: Tool, backend: Backend) -> Usable<Option<Entry>> {
    // First what the host itself runs under that name, wherever that is installed.
    let own = PATH.iter().map(|directory| format!("{directory}/{tool}"));
    let mut names = Vec::new();
    for name in tool.real_names(backend) {
        // On a host that has had `install`, a multi binary's own name leads to the shim.
        let kept = multi::NAMES.contains(&name.as_str()).then(|| multi::kept_name(&name));
        names.push(name);
        names.extend(kept);
    }
    let usual_in = |directory| names.iter().map(move |name| format!("{directory}/{name}"));
    for name in own.chain(PATH.iter().flat_map(usual_in)) {
        let Some(binary) = root.lookup(name)? else { continue };
        if Backend::of_binary(&binary.path) == Some(backend)
            && FileKind::of(&binary.path).map_err(Unusable::reading(&binary.path))?
                == FileKind::Real
        {
            return Ok(Some(binary));
        }
    }
    Ok(None)
}

/// The directory of extensions, which is in one of the directories of libraries. Azure Linux, Photon
/// and OpenWrt call it `iptables`. A binary with its extensions built in has none.
pub fn extensions(root: &Root, directories: &[Entry]) -> Usable<Option<Entry>> {
    let in_each = |name| directories.iter().map(move |directory| directory.name.join(name));
    let mut names = ["xtables", "iptables"].into_iter().flat_map(in_each);
    names.find_map(|name| root.lookup(name).transpose()).transpose()
}
