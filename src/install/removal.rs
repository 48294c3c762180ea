//! `uninstall`: putting back what the record says was there. The record goes last, so this can be
//! run again.

use std::path::PathBuf;

use super::alternatives::Alternatives;
use super::directory::{Directory, Occupant};
use super::record::{Before, Name, Record};
use super::{Result, apk, binaries, finish, place};
use crate::exec::SearchSettings;
use crate::model::text;
use crate::os;

#[derive(clap::Args)]
pub struct Uninstall {
    /// The directory of the links [default: where this shim is installed]
    dir: Option<PathBuf>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Uninstall {
    /// Returns the lines that say what it did.
    pub fn run(&self, search: &SearchSettings) -> Result<String> {
        let directory = place::lock_installed(self.dir.as_deref(), search)?;
        let Some(record) = Record::read(&directory.path)? else {
            let line = format!("{} has no install to undo", text::path(&directory.path));
            return finish(self.dry_run, vec![line], || directory.sweep());
        };
        let mut removal = Removal::default();
        let groups = record.alternatives.keys();
        removal.lines.extend(groups.map(|group| format!("alternative {group}: as it was")));
        record.names.iter().try_for_each(|(name, entry)| removal.plan(&directory, name, entry))?;
        for name in record.binaries.keys() {
            match binaries::describe_return(&directory, name)? {
                Ok(line) => removal.lines.push(line),
                Err(warning) => removal.warnings.push(warning),
            }
        }
        removal.lines.extend(record.apk_hook.then(|| format!("{} removed", apk::HOOK)));
        removal.warnings.iter().for_each(|warning| os::say(&format!("warning: {warning}")));
        finish(self.dry_run, removal.lines.clone(), || removal.apply(&directory, &record))
    }
}

#[derive(Default)]
struct Removal {
    /// What each name must be in the end.
    ends: Vec<(String, Before)>,
    lines: Vec<String>,
    warnings: Vec<String>,
}

impl Removal {
    fn plan(&mut self, directory: &Directory, name: &str, Name { before, ours }: &Name) -> Result {
        let path = text::path(&directory.path.join(name));
        let backup = match before {
            Before::Backup(backup) if directory.has(backup)? => Some(backup),
            _ => None,
        };
        let now = directory.occupant(name)?;
        let is_ours = matches!(&now, Occupant::Link(target) if ours.contains(target));
        // An uninstall that was killed may have restored it already, and used up the backup.
        let is_back = match (&now, before) {
            (Occupant::Nothing, Before::Nothing) => true,
            (Occupant::Link(target), Before::Link(old)) => old == target,
            (Occupant::File, Before::Backup(_)) if backup.is_none() => return Ok(()),
            (Occupant::File, Before::Backup(backup)) => directory.is_same_file(name, backup),
            _ => false,
        };
        let changed = format!("{path} has been changed since, and is left alone");
        let warning = match (before, backup) {
            (Before::Backup(lost), None) if is_ours => {
                format!("{path} is left as it is, since its backup {lost} is gone")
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
            (_, None) if now == Occupant::Nothing => {
                self.lines.push(format!("{path} has been removed since, and stays so"));
                return Ok(());
            }
            (_, Some(backup)) => format!("{changed}; the earlier file is still {backup}"),
            (_, None) => changed,
        };
        self.warnings.push(warning);
        // The alternatives program would otherwise reset a link that is to be left alone.
        if let Occupant::Link(target) = now {
            self.ends.push((name.into(), Before::Link(target)));
        }
        Ok(())
    }

    fn apply(&self, directory: &Directory, record: &Record) -> Result {
        directory.sweep()?;
        if record.apk_hook {
            apk::remove_hook()?;
        }
        // These come first. If they lead to a shim that is gone, the alternatives program drops its choices.
        for (name, entry) in &record.binaries {
            binaries::give_back(directory, name, entry)?;
        }
        let restore_links =
            || self.ends.iter().try_for_each(|(name, end)| directory.restore(name, end));
        if record.alternatives.is_empty() {
            restore_links()?;
        } else {
            let groups = record.alternatives.iter().map(|(group, before)| (group.as_str(), before));
            Alternatives::find()?.unregister(&groups.collect::<Vec<_>>(), restore_links)?;
        }
        record.binaries.keys().try_for_each(|name| binaries::drop_kept(directory, name))?;
        directory.write_record(None)
    }
}
