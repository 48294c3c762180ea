//! `doctor`: what keeps this node's rules from working, and the commands that fix it.

mod checks;
mod finding;
mod forward_path;
mod node;
mod owners;
mod report;
mod version;

use clap::ValueEnum;
use serde::Serialize;

use super::Error;
use super::explain::Outcome;
use crate::locate::Locator;
use crate::settings::Settings;
use finding::{Finding, Status};
use node::Node;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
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

/// The exit status follows node-problem-detector's plugin protocol.
pub fn run(settings: &Settings, locator: &Locator, format: Format) -> Result<u8, Error> {
    let node = Node::new(settings, locator);
    let run = |&(id, check): &(_, checks::Check)| Check {
        id,
        finding: check(&node).unwrap_or_else(Finding::unknown),
    };
    let report = Report {
        outcome: Outcome::new(&node.next_call, locator),
        checks: checks::ALL.iter().map(run).collect(),
    };
    let status = match node.could_probe() {
        true => report.checks.iter().any(|check| check.finding.status == Status::Fail).into(),
        false => 2,
    };
    drop(node);
    match format {
        Format::Text => super::print(&report::text(&report))?,
        Format::Json => super::print_json(&report)?,
        Format::Prometheus => super::print(&report::prometheus(&report))?,
    }
    Ok(status)
}
