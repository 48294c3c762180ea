//! Which of netfilter's modules the kernel has: by asking it, which loads them, or from its files,
//! which loads nothing.

use std::path::Path;

use nix::errno::Errno;
use once_cell::unsync::{Lazy, OnceCell};
use procfs::{ConfigSetting, Current, FromRead, KernelConfig};

use crate::exec::host_root;
use crate::model::{Backend, Family};
use crate::netfilter::modules::{self, Modules};
use crate::netfilter::nft::Nft;
use crate::netfilter::{ProbeError, Probed, legacy};

/// Whether a backend has a match, or a target if the name is in capitals. `None` if the backend
/// itself does not answer. This loads the extension's module.
pub(crate) fn has_extension(backend: Backend, family: Family, name: &str) -> Probed<Option<bool>> {
    let is_target = name.starts_with(|first: char| first.is_ascii_uppercase());
    let reply = match backend {
        Backend::Legacy => legacy::Client::default().extension(family, name, is_target),
        Backend::Nft => Nft::unloaded().client().extension(family, name, is_target)?,
    };
    match reply {
        // The second is the answer for an extension that lacks only revision 0.
        Ok(()) | Err(Errno::EPROTONOSUPPORT) => Ok(Some(true)),
        Err(Errno::ENOENT) => Ok(Some(false)),
        Err(Errno::EINVAL | Errno::ENOPROTOOPT) => Ok(None),
        Err(errno) => Err(ProbeError::failed(format!("asking the kernel for {name}"), errno)),
    }
}

/// What can be told of the kernel's modules without loading any.
pub(crate) struct Inventory<'a> {
    modules: &'a Modules,
    /// Where the host's /lib/modules and /boot are.
    root: &'a Path,
    pub release: String,
    built_in: Lazy<Vec<String>>,
    /// The text of modules.dep and modules.builtin.
    index: OnceCell<Option<Vec<u8>>>,
    config: OnceCell<Option<KernelConfig>>,
}

impl<'a> Inventory<'a> {
    pub fn new(modules: &'a Modules, root: &'a Path) -> Probed<Self> {
        let release = crate::model::text::printable(modules::kernel_release()?.as_bytes());
        let built_in: Lazy<_> =
            Lazy::new(|| modules::built_in().ok().flatten().unwrap_or_default());
        let (index, config) = Default::default();
        Ok(Self { modules, root, release, built_in, index, config })
    }

    /// Whether a backend's own module, or a legacy table's, is loaded or built in.
    pub fn is_active(&self, module: &str) -> Probed<bool> {
        Ok(self.modules.is_loaded(module)? || self.built_in.iter().any(|name| name == module))
    }

    /// Whether the kernel has a module or could load it. `None` if nothing here tells.
    pub fn has(&self, module: &str, option: &str) -> Probed<Option<bool>> {
        // Reading /proc/kallsyms is slow, so it comes last.
        let listed = self.is_installed(module).or_else(|| self.is_configured(option));
        Ok(if listed == Some(true) || self.is_active(module)? { Some(true) } else { listed })
    }

    /// Whether the host has the module, built in or as a file. `None` if its /lib/modules is not visible.
    pub fn is_installed(&self, module: &str) -> Option<bool> {
        let stem = format!("/lib/modules/{}/modules", self.release);
        let read = |name| host_root::read(self.root, &format!("{stem}.{name}"));
        let both = || Some([read("dep")?, read("builtin").unwrap_or_default()].concat());
        Some(modules::is_in_index(self.index.get_or_init(both).as_ref()?, module))
    }

    /// Whether the kernel was built with an option. `None` if its configuration is not visible.
    pub fn is_configured(&self, option: &str) -> Option<bool> {
        let path = format!("/boot/config-{}", self.release);
        let hosts = || KernelConfig::from_read(&*host_root::read(self.root, &path)?).ok();
        let read = || hosts().or_else(|| KernelConfig::current().ok());
        let config = self.config.get_or_init(read).as_ref()?;
        Some(matches!(config.0.get(option), Some(ConfigSetting::Yes | ConfigSetting::Module)))
    }
}
