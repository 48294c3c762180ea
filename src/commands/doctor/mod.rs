//! `doctor`'s arguments and output.

mod report;

use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use serde::Serialize;

use super::Error;
use super::explain::Outcome;
use crate::doctor::finding::{Finding, Status};
use crate::doctor::node::Node;
use crate::doctor::{Role, checks};
use crate::exec::locate::Locator;
use crate::proxy::Settings;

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

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    outcome: Outcome,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    id: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Doctor {
    /// The exit status follows node-problem-detector's plugin protocol.
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<u8, Error> {
        let node = Node::new(settings, locator, self.role);
        let mut report =
            Report { outcome: Outcome::new(&node.decision, locator), checks: Vec::new() };
        for (id, check) in checks::ALL {
            let is_among = |ids: &[String]| ids.iter().any(|named| named == id);
            if (self.only.is_empty() || is_among(&self.only)) && !is_among(&self.skip) {
                report
                    .checks
                    .push(Check { id, finding: check(&node).unwrap_or_else(Finding::unknown) });
            }
        }
        if report.checks.is_empty() {
            return Err(Error::NoCheck);
        }
        let fails = |check: &Check| match check.finding.status {
            Status::Warn => self.strict,
            status => status == Status::Fail,
        };
        let status = if node.could_probe() { report.checks.iter().any(fails).into() } else { 2 };
        drop(node);
        match self.format {
            Format::Text => super::print(&report::text(&report))?,
            Format::Json => super::print_json(&report)?,
            Format::Prometheus => super::print(&report::prometheus(&report))?,
        }
        Ok(status)
    }
}
