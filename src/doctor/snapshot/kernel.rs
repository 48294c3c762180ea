//! Which of netfilter's modules the kernel has: by asking it, which loads them, or from its files,
//! which loads nothing.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockProtocol, SockType};
use once_cell::unsync::{Lazy, OnceCell};
use procfs::{ConfigSetting, Current, FromRead, KernelConfig};

use crate::exec::host_root;
use crate::model::backend::Backend;
use crate::model::tables::Family;
use crate::netfilter::modules::Modules;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::nft::wire;
use crate::netfilter::{ProbeError, Probed};
use crate::os::sys::SocketOption;
use crate::os::{files, sys};

/// The size of `xt_get_revision`: a name, and then the revision.
const GET_REVISION: usize = 30;

/// For modules that may be built in, a function of theirs that is called through a pointer, and so
/// shows in /proc/kallsyms. A legacy table's is its module's name followed by `_table_init`.
const SYMBOLS: [(&str, &str); 4] = [
    ("nf_tables", "nf_tables_getchain"),
    ("nft_compat", "nft_match_select_ops"),
    ("nft_chain_nat", "nft_nat_do_chain"),
    ("ip_tables", "do_ipt_get_ctl"),
];

/// Whether a backend has a match, or a target if the name is in capitals. `None` if the backend
/// itself does not answer. This loads the extension's module.
pub(crate) fn has_extension(backend: Backend, family: Family, name: &str) -> Probed<Option<bool>> {
    let is_target = name.starts_with(|first: char| first.is_ascii_uppercase());
    let reply = match backend {
        Backend::Legacy => {
            let domain =
                if family == Family::Ip { AddressFamily::Inet } else { AddressFamily::Inet6 };
            let mut request = [0; GET_REVISION];
            request[..name.len()].copy_from_slice(name.as_bytes());
            socket::socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None).and_then(
                |socket| {
                    sys::get_option(
                        &socket,
                        SocketOption::Extension(family, is_target),
                        &mut request,
                    )
                },
            )
        }
        Backend::Nft => {
            let request = wire::about_extension(family, name, is_target);
            Netlink::new(SockProtocol::NetlinkNetFilter)
                .get(wire::GET_EXTENSION, &request)?
                .map(drop)
        }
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
    index: OnceCell<Option<String>>,
    config: OnceCell<Option<KernelConfig>>,
}

impl<'a> Inventory<'a> {
    pub fn new(modules: &'a Modules, root: &'a Path) -> Probed<Self> {
        let release = files::read("/proc/sys/kernel/osrelease")?.unwrap_or_default();
        let release = crate::model::text::printable(release.trim_ascii());
        Ok(Self {
            modules,
            root,
            release,
            built_in: Lazy::new(built_in),
            index: OnceCell::new(),
            config: OnceCell::new(),
        })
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
        let read = |name| self.read(&format!("/lib/modules/{}/modules.{name}", self.release));
        let both = || {
            Some(
                String::from_utf8_lossy(
                    &[read("dep")?, read("builtin").unwrap_or_default()].concat(),
                )
                .into(),
            )
        };
        let file = format!("/{module}.ko");
        // What follows a colon is the modules that this one needs.
        let names = |line: &str| line.split(':').next().is_some_and(|path| path.contains(&file));
        Some(self.index.get_or_init(both).as_ref()?.lines().any(names))
    }

    /// Whether the kernel was built with an option. `None` if its configuration is not visible.
    pub fn is_configured(&self, option: &str) -> Option<bool> {
        let hosts = || {
            KernelConfig::from_read(&*self.read(&format!("/boot/config-{}", self.release))?).ok()
        };
        let config = self
            .config
            .get_or_init(|| hosts().or_else(|| KernelConfig::current().ok()))
            .as_ref()?;
        Some(matches!(config.0.get(option), Some(ConfigSetting::Yes | ConfigSetting::Module)))
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        host_root::read(self.root, path)
    }
}

/// The modules among `SYMBOLS` and the legacy tables' that are built in, as far as /proc/kallsyms shows.
fn built_in() -> Vec<String> {
    let Ok(file) = File::open("/proc/kallsyms") else { return Vec::new() };
    let (mut reader, mut line, mut found) = (BufReader::new(file), String::new(), Vec::new());
    while reader.read_line(&mut line).is_ok_and(|length| length > 0) {
        // A line is "address type name". Link-time optimisation adds suffixes such as ".llvm.123".
        let name = line.split([' ', '.', '\t', '\n']).nth(2).unwrap_or_default();
        let known = SYMBOLS.iter().find(|&&(_, symbol)| symbol == name).map(|&(module, _)| module);
        found.extend(known.or(name.strip_suffix("_table_init")).map(String::from));
        line.clear();
    }
    found
}
