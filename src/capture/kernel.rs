//! Which of netfilter's modules the kernel has: by asking it, which loads them, or from its files,
//! which loads nothing.

use std::path::Path;

use flate2::read::GzDecoder;
use nix::errno::Errno;
use once_cell::unsync::OnceCell;
use procfs::{ConfigSetting, FromRead, KernelConfig};

use super::{Captured, Key, Machine, direct};
use crate::model::{Backend, Family, Table, text};
use crate::netfilter::{Legacy, Listing, Nft, ProbeError, Probed, Rules, legacy, modules};

/// Whether a backend has a match, or a target if the name is in capitals. `None` if the backend
/// itself does not answer. This loads the extension's module.
pub fn has_extension(
    machine: &Machine,
    backend: Backend,
    family: Family,
    name: &str,
) -> Captured<Option<bool>> {
    let subject = format!("{backend} {} {name}", family.name());
    machine.fact(Key::about("has-extension", &subject), |_| {
        Ok(probe_extension(backend, family, name)?)
    })
}

fn probe_extension(backend: Backend, family: Family, name: &str) -> Probed<Option<bool>> {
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

pub fn is_loaded(machine: &Machine, module: &str) -> Captured<bool> {
    machine.fact(Key::about("module-is-loaded", module), |live| {
        Ok(live.host.modules().is_loaded(module)?)
    })
}

/// Whether iptables-legacy could load a module. It runs modprobe itself.
pub fn can_load(machine: &Machine, module: &str) -> Captured<bool> {
    machine.fact(Key::about("module-can-load", module), |live| {
        Ok(live.host.modules().can_load(module)?)
    })
}

/// This loads nf_tables.
pub fn has_nf_tables(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("has-nf-tables"), |live| Ok(live.host.nft()?.exists()?))
}

/// `None` if finding out would cost packets that wait in an NFQUEUE.
pub fn has_nat_chains(machine: &Machine, family: Family) -> Captured<Option<bool>> {
    machine.fact(Key::about("has-nat-chains", family.name()), |live| {
        Ok(live.host.nft()?.has_nat_chains(&[family])?)
    })
}

/// gVisor has its legacy tables built in, and lists neither them nor its extensions.
pub fn is_legacy_unlisted(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("legacy-is-unlisted"), |live| {
        Ok(matches!(live.host.listing()?, Listing::Unlisted))
    })
}

pub fn is_registered(machine: &Machine, table: Table) -> Captured<bool> {
    machine.fact(Key::about("legacy-table-is-registered", &table.to_string()), |live| {
        Ok(live.host.legacy()?.tables().contains(&table))
    })
}

/// This leaves the table registered.
pub fn can_register(machine: &Machine, table: Table) -> Captured<bool> {
    machine.fact(Key::about("legacy-table-can-register", &table.to_string()), |_| {
        Ok(Legacy::open(&[table])?.tables().contains(&table))
    })
}

/// What can be told of the kernel's modules without loading any. Only the reads' closures use its
/// cells, so a capture holds the answers and not the files.
pub struct Inventory<'a> {
    machine: &'a Machine<'a>,
    pub release: String,
    /// `None` inside if the kernel does not show them.
    built_in: OnceCell<Option<Vec<String>>>,
    /// The text of modules.dep and modules.builtin.
    index: OnceCell<Option<Vec<u8>>>,
    config: OnceCell<Option<KernelConfig>>,
}

impl<'a> Inventory<'a> {
    pub fn new(machine: &'a Machine<'a>) -> Captured<Self> {
        let release = machine.file("/proc/sys/kernel/osrelease")?.unwrap_or_default();
        Ok(Self {
            machine,
            release: text::printable(release.trim_ascii()),
            built_in: OnceCell::new(),
            index: OnceCell::new(),
            config: OnceCell::new(),
        })
    }

    /// Whether a backend's own module, or a legacy table's, is loaded or built in.
    pub fn is_active(&self, module: &str) -> Captured<bool> {
        Ok(is_loaded(self.machine, module)? || self.is_built_in(module)?)
    }

    fn is_built_in(&self, module: &str) -> Captured<bool> {
        self.machine.fact(Key::about("module-is-built-in", module), |_| {
            let built_in = self.built_in.get_or_try_init(modules::built_in)?;
            Ok(built_in.iter().flatten().any(|name| name == module))
        })
    }

    /// Whether the kernel has a module or could load it. `None` if nothing here tells.
    pub fn has(&self, module: &str, option: &str) -> Captured<Option<bool>> {
        let listed = match self.is_installed(module)? {
            None => self.is_configured(option)?,
            installed => installed,
        };
        // Reading /proc/kallsyms is slow, so it comes last.
        Ok(if listed == Some(true) || self.is_active(module)? { Some(true) } else { listed })
    }

    /// Whether the host has the module, built in or as a file. `None` if its /lib/modules is not visible.
    pub fn is_installed(&self, module: &str) -> Captured<Option<bool>> {
        self.machine.fact(Key::about("module-is-installed", module), |live| {
            let index = self.index.get_or_try_init(|| self.read_index(live.files_root()?))?;
            Ok(index.as_ref().map(|index| modules::is_in_index(index, module)))
        })
    }

    /// Whether the kernel was built with an option. `None` if its configuration is not visible.
    pub fn is_configured(&self, option: &str) -> Captured<Option<bool>> {
        self.machine.fact(Key::about("kernel-option", option), |live| {
            let config = self.config.get_or_try_init(|| self.read_config(live.files_root()?))?;
            let is_on = |config: &KernelConfig| {
                matches!(config.0.get(option), Some(ConfigSetting::Yes | ConfigSetting::Module))
            };
            Ok(config.as_ref().map(is_on))
        })
    }

    fn read_index(&self, root: &Path) -> Captured<Option<Vec<u8>>> {
        let read = |name| direct::read_under(root, format!("/lib/modules/{}/{name}", self.release));
        let Some(mut index) = read("modules.dep")? else { return Ok(None) };
        index.extend(read("modules.builtin")?.unwrap_or_default());
        Ok(Some(index))
    }

    /// A configuration that cannot be parsed tells nothing, like one that is absent.
    fn read_config(&self, root: &Path) -> Captured<Option<KernelConfig>> {
        let name = format!("/boot/config-{}", self.release);
        for root in [root, Path::new("/")] {
            if let Some(text) = direct::read_under(root, &name)? {
                return Ok(KernelConfig::from_read(&text[..]).ok());
            }
        }
        let packed = direct::read("/proc/config.gz")?;
        Ok(packed.and_then(|packed| KernelConfig::from_read(GzDecoder::new(&packed[..])).ok()))
    }
}
