//! Debian's update-alternatives and Fedora's alternatives.
//!
//! Its state is read from its files, whose first lines (the mode, then the main link) are the same in
//! both and do not depend on the locale. Changes go through the program, but for one in `unregister`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::record::{Group, StoredPath};
use super::{Error, Result, tools};
use crate::model::Tool;
use crate::os::files;

/// Above the distributions' own, which are 10 and 20.
const PRIORITY: &str = "100";

pub struct Alternatives {
    program: PathBuf,
    is_fedora: bool,
    /// Where the links are, spelt as the program has it on file.
    pub link_directory: PathBuf,
}

/// The link that the program keeps for a name.
pub fn link_for(name: &str) -> PathBuf {
    Path::new("/etc/alternatives").join(name)
}

/// Whether that link points at the shim.
pub fn is_chosen(name: &str, shim: &Path) -> bool {
    link_for(name).read_link().is_ok_and(|choice| choice == shim)
}

impl Alternatives {
    pub fn find() -> Result<Self> {
        // Fedora has both names.
        let fedora = tools::find("alternatives");
        let is_fedora = fedora.is_some();
        let program = fedora.or_else(|| tools::find("update-alternatives"));
        let program = program.ok_or(Error::NoAlternatives)?;
        let mut found = Self { program, is_fedora, link_directory: "/usr/sbin".into() };
        if let Some(directory) = found.state("iptables").get(1).and_then(|link| link.parent()) {
            found.link_directory = directory.into();
        }
        Ok(found)
    }

    /// The group that a name belongs to, which is also the group's main name.
    pub fn group_of(&self, tool: Tool) -> &'static str {
        match tool.program() {
            "ip6tables" if self.is_fedora => "iptables",
            program => program,
        }
    }

    /// The program's file for a group, if the group exists.
    fn state_file(&self, group: &str) -> Option<PathBuf> {
        let directories: &[&str] = match self.is_fedora {
            true => &["/var/lib/alternatives", "/etc/alternatives-admindir"],
            false => &["/var/lib/dpkg/alternatives"],
        };
        let mut files = directories.iter().map(|directory| Path::new(directory).join(group));
        files.find(|file| file.exists())
    }

    /// The lines of a group's file. None, for a group that does not exist.
    fn state(&self, group: &str) -> Vec<PathBuf> {
        let bytes = self.state_file(group).and_then(|file| std::fs::read(file).ok());
        let bytes = bytes.unwrap_or_default();
        files::lines(&bytes).map(|line| OsStr::from_bytes(line).into()).collect()
    }

    /// The state for `unregister` to restore. `earlier` is what a previous install recorded. It is kept,
    /// unless the administrator has changed the group's choice since.
    pub fn snapshot(&self, group: &str, shim: &Path, earlier: Option<&Group>) -> Group {
        if let Some(earlier) = earlier.filter(|earlier| is_chosen(group, &earlier.shim.0)) {
            return earlier.clone();
        }
        let is_manual = self.state(group).first().is_some_and(|mode| mode == Path::new("manual"));
        let manual_choice = link_for(group).read_link().ok().filter(|_| is_manual).map(StoredPath);
        let is_registered = self.is_registered(group, shim);
        let was_registered = earlier.map_or(is_registered, |earlier| earlier.was_registered);
        Group { shim: StoredPath(shim.into()), was_registered, manual_choice }
    }

    fn is_registered(&self, group: &str, path: &Path) -> bool {
        self.state(group).iter().any(|line| line == path)
    }

    fn members(&self, group: &str) -> impl Iterator<Item = String> {
        Tool::all().filter(move |&tool| self.group_of(tool) == group).map(|tool| tool.to_string())
    }

    pub fn register(&self, group: &str, shim: &Path) -> Result {
        let link = |name: &str| [self.link_directory.join(name).into(), name.into(), shim.into()];
        let mut arguments = Vec::from(link(group));
        arguments.push(PRIORITY.into());
        for name in self.members(group).filter(|name| name != group) {
            arguments.push("--slave".into());
            arguments.extend(link(&name));
        }
        self.run("--install", &arguments)?;
        // A group in manual mode keeps its choice, whatever the priorities.
        if !is_chosen(group, shim) {
            self.run("--set", &[group.into(), shim.into()])?;
        }
        Ok(())
    }

    /// Takes the shim out of these groups. `restore_links` puts the names back, at the one moment when
    /// nothing will change them again and none has gone missing.
    pub fn unregister(
        &self,
        groups: &[(&str, &Group)],
        restore_links: impl FnOnce() -> Result,
    ) -> Result {
        let is_shims_own = |(group, before): &&(&str, &Group)| self.has_only(group, before);
        let (own, shared): (Vec<_>, Vec<_>) = groups.iter().partition(is_shims_own);
        shared.into_iter().try_for_each(|(group, before)| self.withdraw(group, before))?;
        restore_links()?;
        own.into_iter().try_for_each(|(group, _)| self.delete(group))
    }

    /// Whether `install` made this group, and nothing else has joined it.
    fn has_only(&self, group: &str, before: &Group) -> bool {
        // Each choice has one line that ends in its priority. No name of a tool ends in a digit.
        let is_priority = |line: &&PathBuf| {
            line.is_relative() && line.as_os_str().as_bytes().last().is_some_and(u8::is_ascii_digit)
        };
        !before.was_registered
            && self.is_registered(group, &before.shim.0)
            && self.state(group).iter().filter(is_priority).count() == 1
    }

    /// Removes a group's files. The program would delete `iptables` itself with them, and a run that
    /// was killed then would leave the image without it.
    fn delete(&self, group: &str) -> Result {
        let links =
            self.members(group).map(|name| link_for(&name)).filter(|link| link.is_symlink());
        for file in links.chain(self.state_file(group)) {
            std::fs::remove_file(&file).map_err(Error::cannot("remove", &file))?;
        }
        Ok(())
    }

    /// Choosing comes before removing, so that a run that is killed in between can be repeated.
    fn withdraw(&self, group: &str, before: &Group) -> Result {
        let shim = &before.shim.0;
        if is_chosen(group, shim) {
            match &before.manual_choice {
                Some(StoredPath(choice)) if self.is_registered(group, choice) => {
                    self.run("--set", &[group.into(), choice.into()])?
                }
                _ => self.run("--auto", &[group.into()])?,
            }
        }
        if !before.was_registered && self.is_registered(group, shim) {
            self.run("--remove", &[group.into(), shim.into()])?;
        }
        Ok(())
    }

    fn run(&self, action: &str, arguments: &[OsString]) -> Result {
        tools::run(&self.program, &[&[action.into()], arguments].concat()).map(drop)
    }
}
