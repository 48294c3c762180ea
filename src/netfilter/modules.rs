//! Which netfilter modules are loaded, built in, or there to be loaded.

use std::os::fd::OwnedFd;
use std::path::Path;

use once_cell::unsync::OnceCell;

use super::Probed;
use crate::model::{Table, try_any};
use crate::os::{files, privilege};

enum List {
    /// The text of /proc/modules.
    Loaded(Vec<u8>),
    /// /proc is mounted with `subset=pid`, so only /sys shows what is loaded.
    Hidden,
    /// The kernel cannot load modules.
    None,
}

#[derive(Default)]
pub struct Modules(OnceCell<List>);

impl Modules {
    fn list(&self) -> Probed<&List> {
        self.0.get_or_try_init(|| match files::read("/proc/modules")? {
            Some(text) => Ok(List::Loaded(text)),
            None if files::exists("/proc/version")? => Ok(List::None),
            None => Ok(files::require_proc().map(|()| List::Hidden)?),
        })
    }

    pub fn kernel_has_modules(&self) -> Probed<bool> {
        Ok(!matches!(self.list()?, List::None))
    }

    pub fn is_loaded(&self, module: &str) -> Probed<bool> {
        let is_its = |line| files::words(line).next() == Some(module.as_bytes());
        Ok(match self.list()? {
            List::Loaded(text) => files::lines(text).any(is_its),
            // A built-in module may have a directory there, but not this file.
            List::Hidden => files::exists(format!("/sys/module/{module}/initstate")) == Ok(true),
            List::None => false,
        })
    }

    /// Whether the module of any legacy table is loaded.
    pub fn has_loaded_table(&self) -> Probed<bool> {
        try_any(Table::all(), |table| self.is_loaded(&table.module()))
    }

    /// Whether iptables-legacy could load `module`. It runs modprobe itself, from this image.
    pub fn can_load(&self, module: &str) -> Probed<bool> {
        let may_load = self.kernel_has_modules()? && privilege::has(privilege::SYS_MODULE);
        if !may_load || !files::exists(read_line("/proc/sys/kernel/modprobe")?)? {
            return Ok(false);
        }
        let index = files::read(format!("/lib/modules/{}/modules.dep", kernel_release()?))?;
        Ok(is_in_index(&index.unwrap_or_default(), module))
    }
}

pub fn kernel_release() -> Probed<String> {
    read_line("/proc/sys/kernel/osrelease")
}

fn read_line(path: &str) -> Probed<String> {
    Ok(String::from_utf8_lossy(files::read(path)?.unwrap_or_default().trim_ascii()).into())
}

/// Whether the text of modules.dep or modules.builtin has a line for `module`.
pub fn is_in_index(index: &[u8], module: &str) -> bool {
    let file = format!("/{module}.ko");
    // What follows a colon is the modules that this one needs.
    let is_its = |line: &str| line.split(':').next().is_some_and(|path| path.contains(&file));
    String::from_utf8_lossy(index).lines().any(is_its)
}

/// Which of the backends' own modules and the legacy tables' are built in. `None` if the kernel does
/// not show its symbols. This takes some 60 ms.
pub fn built_in() -> Probed<Option<Vec<String>>> {
    let path = Path::new("/proc/kallsyms");
    Ok(files::visible(path, files::open(path).and_then(|file| scan(&file)))?.flatten())
}

/// Reads a piece at a time, since the file is over 10 MB. `None` for an empty (masked) file.
fn scan(symbols: &OwnedFd) -> nix::Result<Option<Vec<String>>> {
    let mut found = None;
    let mut pending = Vec::new();
    let mut chunk = vec![0; 16 << 10];
    loop {
        let length = nix::unistd::read(symbols, &mut chunk)?;
        if length == 0 {
            return Ok(found);
        }
        pending.extend_from_slice(&chunk[..length]);
        let whole = pending.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        let modules = files::lines(&pending[..whole]).filter_map(built_in_module);
        found.get_or_insert_with(Vec::new).extend(modules.map(String::from));
        pending.drain(..whole);
    }
}

/// A line is "address type name". A loaded module's symbols have "[module]" after that. Each of
/// these functions is called through a pointer, so the compiler cannot have inlined it.
fn built_in_module(line: &[u8]) -> Option<&str> {
    let name = line.rsplit(|&byte| byte == b' ').next()?;
    // Link-time optimisation adds suffixes such as ".llvm.123".
    let name = name.split(|&byte| byte == b'.').next().filter(|_| !line.ends_with(b"]"))?;
    let is_of_table = name.starts_with(b"iptable_") || name.starts_with(b"ip6table_");
    match name {
        b"nf_tables_getchain" => Some("nf_tables"),
        b"nft_match_select_ops" => Some("nft_compat"),
        b"nft_nat_do_chain" => Some("nft_chain_nat"),
        b"do_ipt_get_ctl" => Some("ip_tables"),
        _ if is_of_table => std::str::from_utf8(name.strip_suffix(b"_table_init")?).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan_text(text: &str) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        scan(&files::open(file.path()).unwrap()).unwrap()
    }

    #[test]
    fn only_the_kernels_own_symbols_count_as_built_in() {
        let symbols = "0000 t __pfx_iptable_filter_table_init\n\
                       0000 t nft_match_select_ops\t[nft_compat]\n\
                       0000 t iptable_mangle_table_init.llvm.42\n";
        assert_eq!(scan_text(symbols).unwrap(), ["iptable_mangle"]);
    }

    #[test]
    fn a_symbol_is_found_across_two_reads() {
        let symbols = "x".repeat((16 << 10) - 12) + "\n0000 t nf_tables_getchain\n";
        assert_eq!(scan_text(&symbols).unwrap(), ["nf_tables"]);
    }

    #[test]
    fn a_masked_file_is_no_answer() {
        assert_eq!(scan_text(""), None);
    }
}
