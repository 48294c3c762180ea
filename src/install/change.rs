//! Pointing names at new targets, all or nothing.
//!
//! The record is written first, and names both the old target and the new. So wherever a run is
//! killed, the next one can tell the shim's links from other people's.

use std::path::{Path, PathBuf};

use super::alternatives::{self, Alternatives};
use super::binaries::Takeover;
use super::directory::{Directory, Occupant};
use super::record::{Before, Name, Record, StoredPath};
use super::{Error, Result, apk, place};
use crate::exec::locate;
use crate::model::{Tool, multi, text};

pub struct Change<'a> {
    pub directory: &'a Directory,
    pub shim: &'a Path,
    old_record: Option<Record>,
    record: Record,
    alternatives: Option<&'a Alternatives>,
    /// The groups of `alternatives` to register the shim with.
    groups: Vec<&'static str>,
    steps: Vec<Step>,
    takeovers: Vec<Takeover>,
    /// The plan in words: a line for each group, then one for each step.
    pub lines: Vec<String>,
}

struct Step {
    tool: Tool,
    from: Before,
    to: StoredPath,
}

impl<'a> Change<'a> {
    pub fn new(directory: &'a Directory, shim: &'a Path) -> Result<Self> {
        let old_record = Record::read(&directory.path)?;
        let record = Record::new(directory.relative_path(shim), old_record.clone());
        Ok(Self {
            directory,
            shim,
            old_record,
            record,
            alternatives: None,
            groups: Vec::new(),
            steps: Vec::new(),
            takeovers: Vec::new(),
            lines: Vec::new(),
        })
    }

    /// Whether a name is the shim's to change: a link that it made, or one that leads to it. The
    /// package's own `ebtables` does not count, though it reaches the shim through a multi binary.
    pub fn manages(&self, tool: Tool) -> Result<bool> {
        let name = tool.to_string();
        let Occupant::Link(target) = self.directory.occupant(&name)? else { return Ok(false) };
        let is_ours = self.record.names.get(&name).is_some_and(|old| old.ours.contains(&target));
        let path = self.directory.path.join(name);
        let is_packages = tool.is_optional() && locate::multi_on_the_way(&path).is_some();
        Ok(is_ours || place::resolves_to(&path, self.shim) && !is_packages)
    }

    /// Whether an earlier `install --alternatives` still provides this name.
    pub fn is_alternative(&self, name: &str) -> bool {
        !self.record.alternatives.is_empty() && alternatives::is_chosen(name, self.shim)
    }

    /// Plans a link. With `force` it may take the place of a file, which is then backed up.
    pub fn link(&mut self, tool: Tool, target: PathBuf, force: bool) -> Result {
        let name = tool.to_string();
        let to = StoredPath(target);
        let path = self.directory.path.join(&name);
        if path == self.shim {
            return Err(Error::ShimInTheWay(path));
        }
        let mut line = format!("{} -> {}", text::path(&path), text::path(&to.0));
        let from = match self.directory.occupant(&name)? {
            Occupant::Nothing => Before::Nothing,
            Occupant::Link(target) => Before::Link(target),
            Occupant::File if force => Before::Backup(self.backup_name(&name)?),
            Occupant::File => return Err(Error::FileInTheWay(path)),
            Occupant::Directory => return Err(Error::DirectoryInTheWay(path)),
        };
        match &from {
            Before::Backup(backup) => line += &format!(" (the file is kept as {backup})"),
            Before::Link(now) if *now == to => line += " (unchanged)",
            _ => {}
        }
        let mut entry = Name { before: from.clone(), ours: vec![to.clone()] };
        match (self.record.names.get(&name), &from) {
            (Some(old), Before::Link(now)) if old.ours.contains(now) => {
                entry.before = old.before.clone();
                entry.ours.extend((*now != to).then(|| now.clone()));
            }
            // Someone removed the shim's link. What it replaced is still the thing to put back.
            (Some(old), Before::Nothing) => entry.before = old.before.clone(),
            // Someone has changed the name since, so the record is about to forget a backup.
            (Some(Name { before: old @ Before::Backup(backup), .. }), _) if *old != from => {
                line += &format!(" (uninstall will now leave {backup} where it is)");
            }
            _ => {}
        }
        self.record.names.insert(name, entry);
        self.steps.push(Step { tool, from, to });
        self.lines.push(line);
        Ok(())
    }

    /// A name that is free, or that a killed run has already given to this very file.
    fn backup_name(&self, name: &str) -> Result<String> {
        let mut backup = multi::kept_name(name);
        let mut copies = 1;
        while self.directory.has(&backup)? && !self.directory.is_same_file(name, &backup) {
            copies += 1;
            backup = format!("{}.{copies}", multi::kept_name(name));
        }
        Ok(backup)
    }

    /// Plans to put the shim in the place of each multi binary that the directory holds.
    pub fn take_over_binaries(&mut self) -> Result {
        for name in multi::NAMES {
            let Some(takeover) = Takeover::plan(self.directory, name)? else { continue };
            let path = self.directory.path.join(name);
            if path == self.shim {
                return Err(Error::ShimInTheWay(path));
            }
            self.lines.push(takeover.describe(self.directory, &self.record.shim.0));
            self.record.binaries.insert(name.into(), takeover.entry.clone());
            self.takeovers.push(takeover);
        }
        if !self.takeovers.is_empty() && apk::owns_binary_in(&self.directory.path)? {
            self.lines.push(format!("{} runs install again after an upgrade", apk::HOOK));
            self.record.apk_hook = true;
        }
        Ok(())
    }

    /// Plans to register the shim for the names planned so far.
    pub fn register_with(&mut self, alternatives: &'a Alternatives) -> Result {
        let tools = self.steps.iter().map(|step| step.tool);
        let mut groups: Vec<_> = tools.map(|tool| alternatives.group_of(tool)).collect();
        groups.dedup();
        for group in groups {
            let earlier = self.record.alternatives.get(group);
            if let Some(other) = earlier.filter(|earlier| earlier.shim.0 != self.shim) {
                return Err(Error::AlreadyRegistered(other.shim.0.clone()));
            }
            let before = alternatives.snapshot(group, self.shim, earlier);
            self.record.alternatives.insert(group.into(), before);
            let line = format!("alternative {group}: {}", text::path(self.shim));
            self.lines.insert(self.groups.len(), line);
            self.groups.push(group);
        }
        self.alternatives = Some(alternatives);
        Ok(())
    }

    pub fn apply(&self) -> Result {
        self.directory.sweep()?;
        self.go_forward().map_err(|cause| match self.go_back() {
            Ok(()) => Error::RolledBack(cause.into()),
            Err(rollback) => Error::HalfDone { cause: cause.into(), rollback: rollback.into() },
        })
    }

    fn go_forward(&self) -> Result {
        if self.old_record.as_ref() != Some(&self.record) {
            self.directory.write_record(Some(&self.record))?;
        }
        // These come first. If they lead to a shim that is gone, the alternatives program drops its choices.
        for takeover in &self.takeovers {
            takeover.apply(self.directory, &self.record.shim)?;
        }
        if let Some(alternatives) = self.alternatives {
            self.groups.iter().try_for_each(|group| alternatives.register(group, self.shim))?;
        }
        let mut finished = self.record.clone();
        for Step { tool, from, to } in &self.steps {
            let name = tool.to_string();
            if let Before::Backup(backup) = from {
                self.directory.hard_link(&name, backup)?;
            }
            self.directory.set_link(&name, to)?;
            finished.names.entry(name).and_modify(|entry| entry.ours = vec![to.clone()]);
        }
        if self.record.apk_hook && !self.takeovers.is_empty() {
            apk::write_hook(&self.directory.path, self.shim)?;
        }
        if finished != self.record {
            self.directory.write_record(Some(&finished))?;
        }
        Ok(())
    }

    fn go_back(&self) -> Result {
        let old = Record::new(PathBuf::new(), self.old_record.clone());
        if self.record.apk_hook && !old.apk_hook {
            apk::remove_hook()?;
        }
        for takeover in &self.takeovers {
            takeover.undo(self.directory, old.binaries.get(takeover.name))?;
        }
        let new_groups = self.groups.iter().filter(|&&group| !old.alternatives.contains_key(group));
        let new_groups: Vec<_> =
            new_groups.map(|&group| (group, &self.record.alternatives[group])).collect();
        match self.alternatives {
            Some(alternatives) => alternatives.unregister(&new_groups, || self.restore_links())?,
            None => self.restore_links()?,
        }
        if Record::read(&self.directory.path)? != self.old_record {
            self.directory.write_record(self.old_record.as_ref())?;
        }
        Ok(())
    }

    fn restore_links(&self) -> Result {
        for Step { tool, from, .. } in &self.steps {
            match from {
                Before::Backup(backup) if !self.directory.has(backup)? => {}
                from => self.directory.restore(&tool.to_string(), from)?,
            }
        }
        Ok(())
    }
}
