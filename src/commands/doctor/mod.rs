//! `doctor`'s arguments and output.

mod report;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};

use super::Error;
use super::explain::Outcome;
use crate::doctor::{Diagnosis, Role, Status, checks};
use crate::exec::Locator;
use crate::proxy::Settings;
use report::Report;

#[derive(Args)]
pub struct Doctor {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Run only these checks
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = ids())]
    only: Vec<String>,
    /// Leave these checks out
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = ids(), hide_possible_values = true)]
    skip: Vec<String>,
    /// Take a warning for a failure
    #[arg(long)]
    strict: bool,
    /// Check a machine for what it is going to run
    #[arg(long = "for", value_enum, value_name = "WHAT")]
    role: Option<Role>,
}

fn ids() -> PossibleValuesParser {
    PossibleValuesParser::new(checks::ALL.map(|(id, _)| id))
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Prometheus,
}

impl Doctor {
    /// The exit status follows node-problem-detector's plugin protocol.
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<u8, Error> {
        let is_among = |ids: &[String], id: &str| ids.iter().any(|named| named == id);
        let mut ids = checks::ALL.map(|(id, _)| id).to_vec();
        ids.retain(|id| {
            (self.only.is_empty() || is_among(&self.only, id)) && !is_among(&self.skip, id)
        });
        if ids.is_empty() {
            return Err(Error::NoCheck);
        }
        let diagnosis = Diagnosis::run(settings, locator, self.role, &ids);
        let fails = diagnosis.has(Status::Fail) || self.strict && diagnosis.has(Status::Warn);
        let status = if diagnosis.could_probe { fails.into() } else { 2 };
        let outcome = Outcome::new(&diagnosis.decision, locator);
        let report = Report { outcome, checks: diagnosis.checks };
        match self.format {
            Format::Text => super::print(&report::text(&report))?,
            Format::Json => super::print_json(&report)?,
            Format::Prometheus => super::print(&report::prometheus(&report))?,
        }
        Ok(status)
    }
}
