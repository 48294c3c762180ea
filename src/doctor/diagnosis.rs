//! One run of doctor: the chosen checks, on one snapshot of the host.

use serde::Serialize;

use super::{Finding, Node, Role, Status, checks};
use crate::decide::Decision;
use crate::exec::Locator;
use crate::proxy::{self, Settings};

pub struct Diagnosis {
    /// Where iptables calls go.
    pub decision: Result<Decision, proxy::Error>,
    pub checks: Vec<CheckResult>,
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
    pub fn run(settings: &Settings, locator: &Locator, role: Option<Role>, ids: &[&str]) -> Self {
        let node = Node::new(settings, locator, role);
        let chosen = checks::ALL.into_iter().filter(|(id, _)| ids.contains(id));
        let checks = chosen
            .map(|(id, check)| CheckResult {
                id,
                finding: check(&node).unwrap_or_else(Finding::unknown),
            })
            .collect();
        Self { checks, could_probe: node.could_probe(), decision: node.decision }
    }

    pub fn has(&self, status: Status) -> bool {
        self.checks.iter().any(|check| check.finding.status == status)
    }
}
