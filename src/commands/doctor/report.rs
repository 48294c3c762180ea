//! The report as text and as Prometheus metrics.

use std::io::IsTerminal;

use serde::Serialize;

use crate::commands::explain::Outcome;
use crate::doctor::{Check, Status};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub checks: Vec<Check>,
}

pub fn text(report: &Report) -> String {
    let coloured = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let with = |status| report.checks.iter().filter(move |check| check.finding.status == status);

    // node-problem-detector keeps only the start of the output, so the worst problem opens it.
    let mut lines = Vec::new();
    for Check { id, finding } in Status::ALL.into_iter().flat_map(with) {
        let label = format!("{:7}", finding.status.name());
        let label = match colour(finding.status).filter(|_| coloured) {
            Some(code) => format!("\x1b[{code}m{label}\x1b[0m"),
            None => label,
        };
        lines.push(format!("{label} {id}: {}", finding.summary));
        lines.extend(finding.fix.lines().map(|line| format!("          {line}")));
    }
    if let (Some(backend), Some(reason)) = (report.outcome.backend, report.outcome.reason) {
        lines.push(format!("backend {backend} ({reason})"));
    }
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

/// Every label's value is one of the shim's own names, so none needs escaping.
pub fn prometheus(report: &Report) -> String {
    let gauge = |name: &str, help: &str| format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
    let mut text =
        gauge("iptables_shim_check", "1 for the status that the check has, and 0 for the others.");
    for Check { id, finding } in &report.checks {
        for status in Status::ALL {
            let (name, value) = (status.name(), u8::from(status == finding.status));
            text += &format!("iptables_shim_check{{id=\"{id}\",status=\"{name}\"}} {value}\n");
        }
    }
    if let (Some(backend), Some(reason)) = (report.outcome.backend, report.outcome.reason) {
        text += &gauge(
            "iptables_shim_backend_info",
            "The host's backend, and the step that decided it.",
        );
        text +=
            &format!("iptables_shim_backend_info{{backend=\"{backend}\",reason=\"{reason}\"}} 1\n");
    }
    text
}
