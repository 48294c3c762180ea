//! Putting back what the record says was there. The record goes last, so this can be run again.

use super::alternatives::Alternatives;
use super::directory::{Directory, Occupant};
use super::record::{Before, Name, Record, StoredPath};
use super::{Error, directory};
use crate::model::text;

pub struct Removal<'a> {
    directory: &'a Directory,
    record: Option<Record>,
    /// What each name must be in the end.
    ends: Vec<(String, Before)>,
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Removal<'a> {
    pub fn plan(directory: &'a Directory) -> Result<Self, Error> {
        let record = directory::read_record(&directory.path)?;
        let (ends, lines, warnings) = Default::default();
        let mut removal = Self { directory, record: None, ends, lines, warnings };
        match &record {
            Some(record) => {
                let groups = record.alternatives.keys();
                removal.lines.extend(groups.map(|group| format!("alternative {group}: as it was")));
                record.names.iter().try_for_each(|(name, entry)| removal.plan_name(name, entry))?;
            }
            None => removal
                .lines
                .push(format!("{} has no install to undo", text::path(&directory.path))),
        }
        Ok(Self { record, ..removal })
    }

    fn plan_name(&mut self, name: &str, Name { before, ours }: &Name) -> Result<(), Error> {
        let path = text::path(&self.directory.path.join(name));
        let backup = match before {
            Before::Backup(backup) if self.directory.occupant(backup)? != Occupant::Nothing => {
                Some(backup)
            }
            _ => None,
        };
        let now = self.directory.occupant(name)?;
        let is_ours =
            matches!(&now, Occupant::Link(target) if ours.iter().any(|own| own.0 == *target));
        // An uninstall that was killed may have restored it already.
        let is_back = match (&now, before) {
            (Occupant::Nothing, Before::Nothing) => true,
            (Occupant::Link(target), Before::Link(old)) => old.0 == *target,
            (Occupant::File, Before::Backup(_)) => {
                backup.is_none_or(|copy| self.directory.is_same_file(name, copy))
            }
            _ => false,
        };
        match before {
            Before::Backup(_) if backup.is_none() && is_back => return Ok(()),
            Before::Backup(lost) if backup.is_none() && is_ours => {
                self.warnings
                    .push(format!("{path} is left as it is, since its backup {lost} is gone"));
            }
            _ if is_ours || is_back => {
                self.lines.push(match before {
                    Before::Nothing => format!("{path} removed"),
                    Before::Link(target) => format!("{path} -> {}", text::path(&target.0)),
                    Before::Backup(backup) => format!("{path} restored from {backup}"),
                });
                self.ends.push((name.into(), before.clone()));
                return Ok(());
            }
            _ => {
                let kept = backup.map(|backup| format!("; the earlier file is still {backup}"));
                let kept = kept.unwrap_or_default();
                self.warnings
                    .push(format!("{path} has been changed since, and is left alone{kept}"));
            }
        }
        // The alternatives program would otherwise reset a link that is to be left alone.
        if let Occupant::Link(target) = now {
            self.ends.push((name.into(), Before::Link(StoredPath(target))));
        }
        Ok(())
    }

    pub fn apply(&self) -> Result<(), Error> {
        self.directory.sweep()?;
        let Some(record) = &self.record else { return Ok(()) };
        if !record.alternatives.is_empty() {
            let alternatives = Alternatives::find()?;
            for (group, before) in &record.alternatives {
                alternatives.unregister(group, before)?;
            }
        }
        self.ends.iter().try_for_each(|(name, end)| self.directory.restore(name, end))?;
        self.directory.write_record(None)
    }
}
