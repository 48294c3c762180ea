//! The TOML files of podman, containerd and CRI-O.

use std::path::{Path, PathBuf};

use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::{Edit, Engine, Error, OwnDropIn, Result, disk};

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    /// `None` if the file does not exist.
    pub text: Option<String>,
    pub document: DocumentMut,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, disk::read(path)?)
    }

    pub fn read_all(paths: &[PathBuf], own: OwnDropIn) -> Result<Vec<Self>> {
        let wanted = paths.iter().filter(|path| own == OwnDropIn::Read || !disk::is_drop_in(path));
        wanted.map(|path| Self::read(path)).collect()
    }

    pub fn parse(path: &Path, text: Option<String>) -> Result<Self> {
        let source = text.as_deref().unwrap_or_default();
        let document = source.parse().map_err(|error: toml_edit::TomlError| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = 1 + source.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            Error::malformed(path, format!("line {line}: {}", error.message().trim_end()))
        })?;
        Ok(Self { path: path.into(), text, document })
    }

    /// An empty drop-in, to replace any that is there.
    pub fn new_drop_in(path: &Path) -> Self {
        Self { path: path.into(), text: None, document: DocumentMut::new() }
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter().try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    /// A string. The engines take an empty one for one that is not set.
    pub fn string(&self, keys: &[&str]) -> Result<Option<&str>> {
        let Some(item) = self.get(keys) else { return Ok(None) };
        let string = item.as_str().ok_or_else(|| self.wrong_type(keys, "a string"))?;
        Ok(Some(string).filter(|string| !string.is_empty()))
    }

    pub fn strings(&self, keys: &[&str]) -> Result<Option<Vec<&str>>> {
        let Some(item) = self.get(keys) else { return Ok(None) };
        let strings = item.as_array().and_then(|all| all.iter().map(|one| one.as_str()).collect());
        strings.map(Some).ok_or_else(|| self.wrong_type(keys, "a list of strings"))
    }

    /// The table at `keys`, which is added if it is missing.
    pub fn table(&mut self, keys: &[&str]) -> Result<&mut dyn TableLike> {
        let error = self.wrong_type(keys, "a table");
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for key in keys {
            if !table.contains_key(key) {
                let mut empty = Table::new();
                empty.set_implicit(true);
                table.insert(key, Item::Table(empty));
            }
            match table.get_mut(key).and_then(Item::as_table_like_mut) {
                Some(inner) => table = inner,
                None => return Err(error),
            }
        }
        Ok(table)
    }

    /// The document as text, with the line ends that the file had.
    pub fn render(&self) -> String {
        let text = self.document.to_string();
        match &self.text {
            Some(old) if old.contains("\r\n") => text.replace("\r\n", "\n").replace('\n', "\r\n"),
            _ => text,
        }
    }

    pub fn into_edit(self) -> Edit {
        Edit { after: Some(self.render()), path: self.path, before: self.text }
    }

    pub fn into_drop_in(self, engine: Engine) -> Result<Edit> {
        let heading = format!("# `iptables-shim runtime disable {engine}` removes this file.");
        let body = self.render();
        Edit::new(&self.path, Some(format!("{heading}\n{}\n", body.trim())))
    }

    fn wrong_type(&self, keys: &[&str], wanted: &str) -> Error {
        Error::malformed(&self.path, format!("{} must be {wanted}", keys.join(".")))
    }
}

/// The last file that has `keys`, since it overrides those before it.
pub fn last_with<'a>(files: &'a [File], keys: &[&str]) -> Option<&'a File> {
    files.iter().rfind(|file| file.get(keys).is_some())
}

pub fn last_string<'a>(files: &'a [File], keys: &[&str]) -> Result<Option<&'a str>> {
    last_with(files, keys).map_or(Ok(None), |file| file.string(keys))
}

/// Sets a string, and keeps the comment and the spacing of the one that it replaces.
pub fn set(table: &mut dyn TableLike, key: &str, string: &str) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(value) => {
            let decor = value.decor().clone();
            *value = string.into();
            *value.decor_mut() = decor;
        }
        None => _ = table.insert(key, toml_edit::value(string)),
    }
}

/// Fails if the engine would read `setter` after the drop-in, and so pass the wrapper by.
pub fn check_comes_before(setter: Option<&File>, drop_in: &Path) -> Result {
    let is_later = |path: &&PathBuf| {
        drop_in.parent().is_some_and(|directory| path.starts_with(directory)) && *path > drop_in
    };
    let Some(later) = setter.map(|file| &file.path).filter(is_later) else { return Ok(()) };
    let cause = format!("it would override {}; give it an earlier name", drop_in.display());
    Err(Error::unsupported(later, cause))
}
