//! One run of doctor: the chosen checks, on one snapshot of the host.

use serde::Serialize;

use super::{Coverage, Finding, Node, Role, Status, checks, words};
use crate::capture::Machine;
use crate::capture::shim::NextCall;

pub struct Diagnosis {
    /// Where iptables calls go.
    pub next_call: NextCall,
    pub checks: Vec<CheckResult>,
    pub coverage: Coverage,
    /// The rules of both backends could be read.
    pub could_probe: bool,
}

#[derive(Serialize)]
pub struct CheckResult {
    pub id: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Diagnosis {
    /// Runs the checks that have these ids.
    pub fn run(machine: &Machine, role: Option<Role>, ids: &[&str]) -> Self {
        let node = Node::new(machine, role);
        let chosen = checks::ALL.into_iter().filter(|(id, _)| ids.contains(id));
        let mut checks: Vec<_> = chosen
            .map(|(id, check)| CheckResult {
                id,
                finding: check(&node).unwrap_or_else(Finding::unknown),
            })
            .collect();
        let coverage = coverage(&mut checks);
        Self { checks, coverage, could_probe: node.could_probe(), next_call: node.next_call }
    }
}

/// What was walked, with the checks that gave no answer among what was not checked.
fn coverage(checks: &mut [CheckResult]) -> Coverage {
    let walked = checks.iter_mut().find_map(|check| check.finding.coverage.take());
    let mut coverage = walked.unwrap_or_default();
    let unknown = checks.iter().filter(|check| check.finding.status == Status::Unknown);
    let unknown = words::some_of(unknown.map(|check| check.id));
    if !unknown.is_empty() {
        coverage.leave_out(format!("all that is unknown to {unknown}"));
    }
    let left_out = checks::ALL.len() - checks.len();
    if left_out > 0 {
        coverage.leave_out(format!("{} left out by option", words::count(left_out, "check")));
    }
    coverage.finish()
}
