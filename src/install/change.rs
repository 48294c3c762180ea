//! Pointing names at new targets, all or nothing.
//!
//! The record is written first, and names both the old target and the new. So wherever a run is
//! killed, the next one can tell the shim's links from other people's.

use std::path::{Path, PathBuf};

use super::alternatives::Alternatives;
use super::directory::{Directory, Occupant};
use super::record::{Before, Name, Record, StoredPath};
use super::{Error, alternatives, directory};
use crate::model::{Tool, text};

pub struct Change<'a> {
    directory: &'a Directory,
    shim: &'a Path,
    old_record: Option<Record>,
    record: Record,
    steps: Vec<Step>,
    alternatives: Option<&'a Alternatives>,
}

struct Step {
    tool: Tool,
    from: Before,
    to: StoredPath,
    /// A backup that the record is about to forget, because someone has changed the name since.
    orphan: Option<String>,
}

impl<'a> Change<'a> {
    pub fn new(directory: &'a Directory, shim: &'a Path) -> Result<Self, Error> {
        let old_record = directory::read_record(&directory.path)?;
        let mut record = Record::new(directory.relative_path(shim));
        if let Some(old) = old_record.clone() {
            (record.names, record.alternatives) = (old.names, old.alternatives);
        }
        Ok(Self { directory, shim, old_record, record, steps: Vec::new(), alternatives: None })
    }

    /// Whether a name is the shim's to change: a link that it made, or one that leads to it.
    pub fn manages(&self, tool: Tool) -> Result<bool, Error> {
        let name = tool.to_string();
        let Occupant::Link(target) = self.directory.occupant(&name)? else { return Ok(false) };
        Ok(self
            .record
            .names
            .get(&name)
            .is_some_and(|known| known.ours.contains(&StoredPath(target)))
            || self.directory.path.join(name).canonicalize().is_ok_and(|end| end == self.shim))
    }

    /// Whether an earlier `install --alternatives` still provides this name.
    pub fn is_alternative(&self, tool: Tool) -> bool {
        !self.record.alternatives.is_empty()
            && alternatives::is_chosen(&tool.to_string(), self.shim)
    }

    /// Plans a link. With `force` it may take the place of a file, which is then backed up.
    pub fn link(&mut self, tool: Tool, target: PathBuf, force: bool) -> Result<(), Error> {
        let (name, to) = (tool.to_string(), StoredPath(target));
        let known = self.record.names.get(&name);
        let path = || self.directory.path.join(&name);
        let from = match self.directory.occupant(&name)? {
            Occupant::Nothing => Before::Nothing,
            Occupant::Link(target) => Before::Link(StoredPath(target)),
            Occupant::File if force => Before::Backup(self.backup_name(&name)?),
            Occupant::File => return Err(Error::FileInTheWay(path())),
            Occupant::Directory => return Err(Error::DirectoryInTheWay(path())),
        };
        let mut entry = Name { before: from.clone(), ours: vec![to.clone()] };
        match (known, &from) {
            (Some(known), Before::Link(now)) if known.ours.contains(now) => {
                entry.before = known.before.clone();
                entry.ours.extend((*now != to).then(|| now.clone()));
            }
            // Someone removed the shim's link. What it replaced is still the thing to put back.
            (Some(known), Before::Nothing) => entry.before = known.before.clone(),
            _ => {}
        }
        let orphan = match known.map(|known| &known.before) {
            Some(old @ Before::Backup(backup)) if *old != entry.before => Some(backup.clone()),
            _ => None,
        };
        self.record.names.insert(name, entry);
        self.steps.push(Step { tool, from, to, orphan });
        Ok(())
    }

    /// A name that is free, or that a killed run has already given to this very file.
    fn backup_name(&self, name: &str) -> Result<String, Error> {
        let mut backup = format!("{name}.before-shim");
        let mut copies = 1;
        while self.directory.occupant(&backup)? != Occupant::Nothing
            && !self.directory.is_same_file(name, &backup)
        {
            copies += 1;
            backup = format!("{name}.before-shim.{copies}");
        }
        Ok(backup)
    }

    /// Plans to register the shim for the names planned so far.
    pub fn register_with(&mut self, alternatives: &'a Alternatives) -> Result<(), Error> {
        self.alternatives = Some(alternatives);
        for group in self.groups() {
            let earlier = self.record.alternatives.get(group);
            if let Some(other) = earlier.filter(|earlier| earlier.shim.0 != self.shim) {
                return Err(Error::AlreadyRegistered(other.shim.0.clone()));
            }
            let before = alternatives.snapshot(group, self.shim, earlier);
            self.record.alternatives.insert(group.into(), before);
        }
        Ok(())
    }

    fn groups(&self) -> Vec<&'static str> {
        let Some(alternatives) = self.alternatives else { return Vec::new() };
        let mut groups: Vec<_> =
            self.steps.iter().map(|step| alternatives.group_of(step.tool)).collect();
        groups.dedup();
        groups
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The plan, a line for each thing in it.
    pub fn describe(&self) -> Vec<String> {
        let shim = text::path(self.shim);
        let groups = self.groups().into_iter().map(|group| format!("alternative {group}: {shim}"));
        let links = self.steps.iter().map(|Step { tool, from, to, orphan }| {
            let mut note = match from {
                Before::Backup(backup) => format!(" (the file is kept as {backup})"),
                Before::Link(now) if now == to => " (unchanged)".into(),
                _ => String::new(),
            };
            note.extend(
                orphan
                    .iter()
                    .map(|backup| format!(" (uninstall will now leave {backup} where it is)")),
            );
            format!(
                "{} -> {}{note}",
                text::path(&self.directory.path.join(tool.to_string())),
                text::path(&to.0)
            )
        });
        groups.chain(links).collect()
    }

    pub fn apply(&self) -> Result<(), Error> {
        self.directory.sweep()?;
        self.go_forward().map_err(|cause| match self.go_back() {
            Ok(()) => Error::RolledBack(cause.into()),
            Err(rollback) => Error::HalfDone { cause: cause.into(), rollback: rollback.into() },
        })
    }

    fn go_forward(&self) -> Result<(), Error> {
        if self.old_record.as_ref() != Some(&self.record) {
            self.directory.write_record(Some(&self.record))?;
        }
        if let Some(alternatives) = self.alternatives {
            self.groups()
                .into_iter()
                .try_for_each(|group| alternatives.register(group, self.shim))?;
        }
        let mut finished = self.record.clone();
        for Step { tool, from, to, .. } in &self.steps {
            let name = tool.to_string();
            if let Before::Backup(backup) = from {
                self.directory.back_up(&name, backup)?;
            }
            self.directory.set_link(&name, &to.0)?;
            finished.names.entry(name).and_modify(|entry| entry.ours = vec![to.clone()]);
        }
        if finished != self.record {
            self.directory.write_record(Some(&finished))?;
        }
        Ok(())
    }

    fn go_back(&self) -> Result<(), Error> {
        let was_there =
            |group: &str| self.old_record.iter().any(|old| old.alternatives.contains_key(group));
        if let Some(alternatives) = self.alternatives {
            for group in self.groups().into_iter().filter(|group| !was_there(group)) {
                alternatives.unregister(group, &self.record.alternatives[group])?;
            }
        }
        for Step { tool, from, .. } in &self.steps {
            let name = tool.to_string();
            match from {
                Before::Backup(backup) if self.directory.occupant(backup)? == Occupant::Nothing => {
                }
                from => self.directory.restore(&name, from)?,
            }
        }
        if directory::read_record(&self.directory.path)? != self.old_record {
            self.directory.write_record(self.old_record.as_ref())?;
        }
        Ok(())
    }
}
