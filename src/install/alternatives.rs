//! Debian's update-alternatives and Fedora's alternatives.
//!
//! Changes go through the program. Its state is read from its files, whose first lines (the mode,
//! then the main link) are the same in both and do not depend on the locale.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::record::{Group, StoredPath};
use super::{Error, Result};
use crate::model::Tool;
use crate::os::files::{self, SYSTEM_DIRECTORIES};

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
        let path = std::env::var_os("PATH").unwrap_or_default();
        let search = |name: &str| {
            let places = std::env::split_paths(&path).chain(SYSTEM_DIRECTORIES.map(Into::into));
            let mut files = places.map(|directory| directory.join(name));
            files.find(|file| file.is_absolute() && file.is_file())
        };
        // Fedora has both names.
        let fedora = search("alternatives");
        let is_fedora = fedora.is_some();
        let program = fedora.or_else(|| search("update-alternatives"));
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

    /// The lines of a group's file. None, for a group that does not exist.
    fn state(&self, group: &str) -> Vec<PathBuf> {
        let directories: &[&str] = match self.is_fedora {
            true => &["/var/lib/alternatives", "/etc/alternatives-admindir"],
            false => &["/var/lib/dpkg/alternatives"],
        };
        let read = |directory| std::fs::read(Path::new(directory).join(group)).ok();
        let bytes = directories.iter().find_map(read).unwrap_or_default();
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

    pub fn register(&self, group: &str, shim: &Path) -> Result {
        let link = |name: &str| [self.link_directory.join(name).into(), name.into(), shim.into()];
        let mut arguments = Vec::from(link(group));
        arguments.push(PRIORITY.into());
        let members = Tool::all().filter(|&tool| self.group_of(tool) == group);
        for name in members.map(|tool| tool.to_string()).filter(|name| name != group) {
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

    /// Choosing comes before removing, so that a run that is killed in between can be repeated.
    pub fn unregister(&self, group: &str, before: &Group) -> Result {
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
        let program = self.program.clone();
        let mut command = Command::new(&program);
        let output = command.arg(action).args(arguments).stdin(Stdio::null()).output();
        let Output { status, stderr: said, .. } = output.map_err(Error::cannot("run", &program))?;
        if status.success() {
            return Ok(());
        }
        Err(Error::AlternativesFailed { program, status, said })
    }
}
