//! One run of doctor: the chosen checks, on one snapshot of the host.

use serde::Serialize;

use super::{Finding, Node, Role, checks};
use crate::capture::Machine;
use crate::capture::shim::NextCall;

pub struct Diagnosis {
    /// Where iptables calls go.
    pub next_call: NextCall,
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
    pub fn run(machine: &Machine, role: Option<Role>, ids: &[&str]) -> Self {
        let node = Node::new(machine, role);
        let chosen = checks::ALL.into_iter().filter(|(id, _)| ids.contains(id));
        let checks = chosen
            .map(|(id, check)| CheckResult {
                id,
                finding: check(&node).unwrap_or_else(Finding::unknown),
            })
            .collect();
        Self { checks, could_probe: node.could_probe(), next_call: node.next_call }
    }
}
