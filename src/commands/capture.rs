//! `capture`'s arguments and output, and `--from`, which reads its file.

use std::fs::File;
use std::path::PathBuf;

use clap::Args;

use super::{Error, print};
use crate::capture::record::{self, Record};
use crate::capture::{LiveSource, Machine, ReadError, everything, on_one_generation};
use crate::doctor::{Diagnosis, Role, checks};
use crate::exec::Locator;
use crate::model::text;
use crate::netfilter::require_net_admin;
use crate::proxy::Settings;
use crate::{containers, os};

const CONTENTS: &str = "\
It holds this host's rules and sets, with every address and comment in them, static ban lists too;
its interfaces, routes, neighbours, listening ports and network sysctls; the addresses that its IPsec
policies cover; the kernel's release and modules; the paths and versions of iptables; and the names
and images of its containers and pods.
It holds no key, and of processes' arguments and environments only the settings that doctor checks.
";
const WITH_VISITORS: &str =
    "It also names this site's visitors: in connections, recent lists and dynamic sets.\n";
const WITHOUT_VISITORS: &str =
    "Connections, recent lists and dynamic sets are left out. --visitors adds them.\n";

#[derive(Args)]
pub struct Capture {
    /// Also save connections, recent lists and dynamic sets, which name this site's visitors
    #[arg(long)]
    visitors: bool,
    /// Also save what `doctor --for WHAT` reads
    #[arg(long = "for", value_enum, value_name = "WHAT")]
    role: Option<Role>,
    /// The file to write, such as node.tgz
    file: PathBuf,
}

impl Capture {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<(), Error> {
        require_net_admin().map_err(|error| Error::CouldNotCapture(error.into()))?;
        let record = Record::begin(self.visitors);
        let outcome =
            on_one_generation(&record, settings, locator, |machine| read_all(machine, self.role));
        match outcome {
            Err(error @ ReadError::Changed) => return Err(Error::CouldNotCapture(error)),
            // That failure may be the very thing to report.
            Err(error) => os::say(&format_args!("the capture lacks some of the rules: {error}")),
            Ok(()) => {}
        }
        os::atomic::replace(&self.file, 0o600, |file| record.save(file))
            .map_err(|error| Error::CaptureNotWritten(self.file.clone(), error))?;
        let visitors = if self.visitors { WITH_VISITORS } else { WITHOUT_VISITORS };
        print(&format!("Wrote {}.\n{CONTENTS}{visitors}", text::path(&self.file)))
    }
}

/// Makes every read that a command with `--from` may make. The result is that of reading the rules.
pub fn read_all(machine: &Machine, role: Option<Role>) -> Result<(), ReadError> {
    let outcome = everything::read(machine);
    let ids = checks::ALL.map(|(id, _)| id);
    Diagnosis::run(machine, None, &ids);
    if role.is_some() {
        Diagnosis::run(machine, role, &ids);
    }
    _ = containers::Report::read(machine);
    outcome
}

/// The machine that a command is about: this one, or the one in a capture.
#[derive(Args)]
pub struct Subject {
    /// Answer for the machine on which `capture` wrote FILE, and ask nothing of this one
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

impl Subject {
    pub fn is_capture(&self) -> bool {
        self.from.is_some()
    }

    /// Runs `diagnose` on one generation of its rules.
    pub fn ask<T>(
        &self,
        settings: &Settings,
        locator: &Locator,
        diagnose: impl FnMut(&Machine) -> T,
    ) -> Result<T, Error> {
        let Some(path) = &self.from else {
            return Ok(on_one_generation(&LiveSource, settings, locator, diagnose));
        };
        let record = File::open(path).map_err(record::Error::System).and_then(Record::load);
        let record = record.map_err(|error| Error::CaptureNotRead(path.clone(), error))?;
        Ok(on_one_generation(&record, settings, locator, diagnose))
    }

    /// The words that must come with any fix or remedy, if it is not for this machine.
    pub fn caution(&self) -> Option<String> {
        let file = text::path(self.from.as_ref()?);
        Some(format!("This is for the machine on which {file} was captured, not for this one."))
    }
}
