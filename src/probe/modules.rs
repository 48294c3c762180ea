//! Which netfilter modules are loaded, built in, or there to be loaded.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::path::Path;

use once_cell::unsync::OnceCell;

use crate::cache::Cache;
use crate::error::Probed;
use crate::files;
use crate::tables::Table;

/// For each module that matters when built in, a function that shows in /proc/kallsyms. Each is
/// called through a pointer, so the compiler cannot inline it away.
const SYMBOLS: [(&str, &str); 6] = [
    ("nf_tables", "nf_tables_getchain"),
    ("nft_compat", "nft_match_select_ops"),
    ("iptable_filter", "iptable_filter_table_init"),
    ("iptable_mangle", "iptable_mangle_table_init"),
    ("ip6table_filter", "ip6table_filter_table_init"),
    ("ip6table_mangle", "ip6table_mangle_table_init"),
];

#[derive(Default)]
pub struct Modules {
    /// The text of /proc/modules, which a kernel without modules lacks.
    loaded: OnceCell<Option<Vec<u8>>>,
    built_in: OnceCell<Option<Vec<String>>>,
    scanned: Cell<bool>,
}

impl Modules {
    /// For a later probe. What is built in cannot change, and what is loaded can.
    pub fn again(self) -> Self {
        Self { loaded: OnceCell::new(), ..self }
    }

    fn loaded(&self) -> Probed<Option<&[u8]>> {
        let read = || match files::read("/proc/modules")? {
            None => files::require_proc().map(|()| None),
            list => Ok(list),
        };
        Ok(self.loaded.get_or_try_init(read)?.as_deref())
    }

    fn names(&self) -> Probed<impl Iterator<Item = &[u8]>> {
        let list = self.loaded()?.unwrap_or_default();
        Ok(files::lines(list).filter_map(|line| files::words(line).next()))
    }

    pub fn kernel_has_modules(&self) -> Probed<bool> {
        Ok(self.loaded()?.is_some())
    }

    pub fn is_loaded(&self, module: &str) -> Probed<bool> {
        Ok(self.names()?.any(|name| name == module.as_bytes()))
    }

    /// Whether the module of any legacy table is loaded.
    pub fn has_loaded_table(&self) -> Probed<bool> {
        Ok(self
            .names()?
            .any(|name| name.starts_with(b"iptable_") || name.starts_with(b"ip6table_")))
    }

    /// Whether a legacy table can be asked for without loading its module.
    pub fn has_table(&self, table: Table, cache: &Cache) -> Probed<bool> {
        let family = table.family.name();
        let module = format!("{family}table_{}", table.name);
        if !self.kernel_has_modules()? || self.is_loaded(&module)? {
            return Ok(true);
        }
        // A table cannot be built in when the module that it needs is not.
        Ok(!self.is_loaded(&format!("{family}_tables"))?
            && self.is_built_in(&module, cache)? != Some(false))
    }

    /// `None` if the kernel does not show its symbols. The first answer in a boot takes some
    /// 60 ms, so it is kept in the cache.
    pub fn is_built_in(&self, module: &str, cache: &Cache) -> Probed<Option<bool>> {
        let built_in = self.built_in.get_or_try_init(|| {
            if let Some(known) = cache.recall_built_in() {
                return Ok(Some(known));
            }
            self.scanned.set(true);
            let path = Path::new("/proc/kallsyms");
            files::visible(path, files::open(path).and_then(|file| scan(&file)))
                .map(Option::flatten)
        })?;
        Ok(built_in.as_ref().map(|names| names.iter().any(|name| name == module)))
    }

    pub fn save(&self, cache: &Cache) {
        if let (true, Some(Some(built_in))) = (self.scanned.get(), self.built_in.get()) {
            cache.keep_built_in(built_in);
        }
    }

    /// Whether iptables-legacy could load `module`. It runs modprobe itself, from this image.
    pub fn can_load(&self, module: &str) -> Probed<bool> {
        let line = |path: &str| -> Probed<String> {
            Ok(String::from_utf8_lossy(files::read(path)?.unwrap_or_default().trim_ascii()).into())
        };
        if !self.kernel_has_modules()? || !files::exists(line("/proc/sys/kernel/modprobe")?)? {
            return Ok(false);
        }
        let release = line("/proc/sys/kernel/osrelease")?;
        let index = files::read(format!("/lib/modules/{release}/modules.dep"))?.unwrap_or_default();
        let file = format!("/{module}.ko");
        Ok(index.windows(file.len()).any(|window| window == file.as_bytes()))
    }
}

/// The built-in modules among `SYMBOLS`, or `None` for an empty (masked) file. It reads a piece at
/// a time, since the file is over 10 MB.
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

/// A line is "address type name". A loaded module's symbols have "[module]" after that.
fn built_in_module(line: &[u8]) -> Option<&'static str> {
    let name = line.rsplit(|&byte| byte == b' ').next()?;
    // Link-time optimisation adds suffixes such as ".llvm.123".
    let name = name.split(|&byte| byte == b'.').next().filter(|_| !line.ends_with(b"]"))?;
    SYMBOLS.iter().find(|(_, symbol)| symbol.as_bytes() == name).map(|&(module, _)| module)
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
