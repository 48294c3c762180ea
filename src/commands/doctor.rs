//! `doctor`'s arguments and output.

use std::io::IsTerminal;

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::capture::Subject;
use super::format::{Format, gauge, label_value};
use super::{Error, print, print_json};
use crate::capture::Machine;
use crate::capture::shim::NextCall;
use crate::doctor::{CheckResult, Coverage, Diagnosis, Fix, Role, Status, checks};
use crate::exec::Locator;
use crate::proxy::Settings;

#[derive(Args)]
pub struct Doctor {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Run only these checks
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = ids())]
    only: Vec<String>,
    /// Leave these checks out
    #[arg(long, value_name = "ID,...", value_delimiter = ',', value_parser = ids(), hide_possible_values = true)]
    skip: Vec<String>,
    /// Take a warning for a failure, in every check or in these
    #[arg(long, value_name = "ID,...", num_args = 0..=1, require_equals = true, value_delimiter = ',', value_parser = ids(), hide_possible_values = true)]
    strict: Option<Vec<String>>,
    /// Check a machine for what it is going to run
    #[arg(long = "for", value_enum, value_name = "WHAT")]
    role: Option<Role>,
    #[command(flatten)]
    pub subject: Subject,
}

fn ids() -> PossibleValuesParser {
    PossibleValuesParser::new(checks::ALL.map(|(id, _)| id))
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    next_call: NextCall,
    checks: Vec<CheckResult>,
    coverage: Coverage,
}

impl Doctor {
    /// The exit status follows node-problem-detector's plugin protocol.
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<u8, Error> {
        let is_among = |ids: &[String], id: &str| ids.iter().any(|named| named == id);
        let mut ids = checks::ALL.map(|(id, _)| id).to_vec();
        ids.retain(|id| self.only.is_empty() || is_among(&self.only, id));
        ids.retain(|id| !is_among(&self.skip, id));
        if ids.is_empty() {
            return Err(Error::NoCheck);
        }
        let diagnose = |machine: &Machine| Diagnosis::run(machine, self.role, &ids);
        let mut diagnosis = self.subject.ask(settings, locator, diagnose)?;
        if let Some(caution) = self.subject.caution() {
            let fixes = diagnosis.checks.iter_mut().map(|check| &mut check.finding.fix);
            for fix in fixes.filter(|fix| fix.lines().next().is_some()) {
                *fix = Fix::new().note(&caution).and(fix.clone());
            }
        }
        let is_strict =
            |id| self.strict.as_ref().is_some_and(|ids| ids.is_empty() || is_among(ids, id));
        let fails = diagnosis.checks.iter().any(|CheckResult { id, finding }| {
            finding.status == Status::Fail || finding.status == Status::Warn && is_strict(id)
        });
        let status = if diagnosis.could_probe { fails.into() } else { 2 };
        let report = Report {
            next_call: diagnosis.next_call,
            checks: diagnosis.checks,
            coverage: diagnosis.coverage,
        };
        match self.format {
            Format::Text => print(&text(&report))?,
            Format::Json => print_json(&report)?,
            Format::Prometheus => print(&prometheus(&report))?,
        }
        Ok(status)
    }
}

fn text(report: &Report) -> String {
    let coloured = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let with = |status| report.checks.iter().filter(move |check| check.finding.status == status);

    // node-problem-detector keeps only the start of the output, so the worst problem opens it.
    let mut lines = Vec::new();
    for CheckResult { id, finding } in Status::ALL.into_iter().flat_map(with) {
        let mut label = format!("{:7}", finding.status.name());
        if let Some(code) = colour(finding.status).filter(|_| coloured) {
            label = format!("\x1b[{code}m{label}\x1b[0m");
        }
        lines.push(format!("{label} {id}: {}", finding.summary));
        lines.extend(finding.fix.lines().map(|line| format!("          {line}")));
    }
    if let (Some(backend), Some(reason)) = (report.next_call.backend, &report.next_call.reason) {
        lines.push(format!("backend {backend} ({reason})"));
    }
    lines.push(report.coverage.to_string());
    lines.join("\n") + "\n"
}

fn colour(status: Status) -> Option<&'static str> {
    match status {
        Status::Fail => Some("1;31"),
        Status::Warn | Status::Unknown => Some("33"),
        Status::Ok => Some("32"),
        Status::Skip => None,
    }
}

fn prometheus(report: &Report) -> String {
    let name = "iptables_shim_check";
    let mut text = gauge(name, "1 for the status that the check has, and 0 for the others.");
    for CheckResult { id, finding } in &report.checks {
        for status in Status::ALL {
            let value = u8::from(status == finding.status);
            text += &format!("{name}{{id=\"{id}\",status=\"{}\"}} {value}\n", status.name());
        }
    }
    if let (Some(backend), Some(reason)) = (report.next_call.backend, &report.next_call.reason) {
        let name = "iptables_shim_backend_info";
        let reason = label_value(reason);
        text += &gauge(name, "The host's backend, and the step that decided it.");
        text += &format!("{name}{{backend=\"{backend}\",reason=\"{reason}\"}} 1\n");
    }
    text
}
