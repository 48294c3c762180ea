//! Debian's update-alternatives and Fedora's alternatives.
//!
//! Changes go through the program. Its state is read from its files, whose first lines (the mode,
//! then the main link) are the same in both and do not depend on the locale.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Error;
use super::record::{Group, StoredPath};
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
    pub fn find() -> Result<Self, Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let search = |name: &str| {
            let directories =
                std::env::split_paths(&path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from));
            directories
                .map(|directory| directory.join(name))
                .find(|file| file.is_absolute() && file.is_file())
        };
        // Fedora has both names.
        let fedora = search("alternatives");
        let is_fedora = fedora.is_some();
        let program =
            fedora.or_else(|| search("update-alternatives")).ok_or(Error::NoAlternatives)?;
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
        let bytes = directories
            .iter()
            .find_map(|directory| std::fs::read(Path::new(directory).join(group)).ok());
        files::lines(&bytes.unwrap_or_default())
            .map(|line| OsStr::from_bytes(line).into())
            .collect()
    }

    /// The state for `unregister` to restore. `earlier` is what a previous install recorded. It is kept,
    /// unless the administrator has changed the group's choice since.
    pub fn snapshot(&self, group: &str, shim: &Path, earlier: Option<&Group>) -> Group {
        let state = self.state(group);
        let is_manual = state.first().is_some_and(|mode| mode == Path::new("manual"));
        match earlier {
            Some(earlier) if is_chosen(group, &earlier.shim.0) => earlier.clone(),
            _ => Group {
                shim: StoredPath(shim.into()),
                was_registered: earlier
                    .map_or(self.is_registered(group, shim), |old| old.was_registered),
                manual_choice: link_for(group)
                    .read_link()
                    .ok()
                    .filter(|_| is_manual)
                    .map(StoredPath),
            },
        }
    }

    fn is_registered(&self, group: &str, path: &Path) -> bool {
        self.state(group).iter().any(|line| line == path)
    }

    pub fn register(&self, group: &str, shim: &Path) -> Result<(), Error> {
        let mut command = Command::new(&self.program);
        command
            .arg("--install")
            .arg(self.link_directory.join(group))
            .arg(group)
            .arg(shim)
            .arg(PRIORITY);
        for name in
            Tool::all().filter(|&tool| self.group_of(tool) == group).map(|tool| tool.to_string())
        {
            if name != group {
                command.arg("--slave").arg(self.link_directory.join(&name)).arg(name).arg(shim);
            }
        }
        self.run(&mut command)?;
        // A group in manual mode keeps its choice, whatever the priorities.
        if !is_chosen(group, shim) {
            self.run(Command::new(&self.program).args(["--set", group]).arg(shim))?;
        }
        Ok(())
    }

    /// Choosing comes before removing, so that a run that is killed in between can be repeated.
    pub fn unregister(&self, group: &str, before: &Group) -> Result<(), Error> {
        let shim = &before.shim.0;
        if is_chosen(group, shim) {
            match before
                .manual_choice
                .as_ref()
                .filter(|choice| self.is_registered(group, &choice.0))
            {
                Some(choice) => {
                    self.run(Command::new(&self.program).args(["--set", group]).arg(&choice.0))?
                }
                None => self.run(Command::new(&self.program).args(["--auto", group]))?,
            }
        }
        if !before.was_registered && self.is_registered(group, shim) {
            self.run(Command::new(&self.program).args(["--remove", group]).arg(shim))?;
        }
        Ok(())
    }

    fn run(&self, command: &mut Command) -> Result<(), Error> {
        let output = command
            .stdin(Stdio::null())
            .output()
            .map_err(|error| Error::on_file("run", &self.program, error))?;
        if output.status.success() {
            return Ok(());
        }
        let (program, status, said) = (self.program.clone(), output.status, output.stderr);
        Err(Error::AlternativesFailed { program, status, said })
    }
}
