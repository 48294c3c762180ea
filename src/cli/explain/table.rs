//! The explanation as a person reads it.

use super::{ChainRow, Explanation, Survey};
use crate::backend::Backend;
use crate::decide::{Decision, Reason};
use crate::markers::ALL_OF_KUBELETS;
use crate::sorted;

const UNSEEN: &str = "?";

pub fn render(explanation: &Explanation, decision: Option<&Decision>) -> String {
    let surveys = [&explanation.backends.legacy, &explanation.backends.nft];
    let row = |label: &str, cell: &dyn Fn(&Survey) -> Option<String>| {
        let [legacy, nft] = surveys.map(|survey| cell(survey).unwrap_or(UNSEEN.into()));
        [label.into(), legacy, nft]
    };
    let mut rows = vec![
        [String::new(), "legacy".into(), "nft".into()],
        row("kubelet's chains", &|survey| {
            Some(format!("{} of {ALL_OF_KUBELETS}", survey.kubelet_chains.as_ref()?.len()))
        }),
        row("daemons' chains", &|survey| Some(owners(survey.daemon_chains.as_ref()?))),
        row("rules", &|survey| match survey.active? {
            true => Some(survey.rules?.to_string()),
            false => Some("0 (not loaded)".into()),
        }),
    ];
    let tables = surveys.iter().flat_map(|survey| survey.tables.iter().flatten());
    for key in sorted::distinct(tables.map(|row| (row.family, row.table))) {
        rows.push(row(&format!("  {} {}", key.0, key.1), &|survey| {
            let table = survey.tables.as_ref()?.iter().find(|row| (row.family, row.table) == key);
            Some(table.map_or("-".into(), |table| table.rules.to_string()))
        }));
    }

    let width = rows.iter().map(|row| row[1].len()).max().unwrap_or(0);
    let mut lines: Vec<String> = rows
        .iter()
        .map(|[label, legacy, nft]| format!("{label:18}{legacy:width$}    {nft}"))
        .collect();
    lines.push(String::new());
    for (backend, survey) in Backend::BOTH.into_iter().zip(surveys) {
        lines
            .extend(survey.error.iter().map(|error| format!("could not probe {backend}: {error}")));
    }
    if let Some(decision) = decision {
        let outcome = &explanation.outcome;
        lines.push(format!("backend  {}", decision.backend));
        lines.push(format!("reason   {}: {}", decision.reason, why(decision, explanation)));
        lines.extend(outcome.binary.iter().map(|binary| format!("binary   {binary}")));
        lines.extend(outcome.error.iter().map(|error| format!("binary   none: {error}")));
    }
    lines.join("\n") + "\n"
}

fn owners(chains: &[ChainRow]) -> String {
    let owners = sorted::distinct(chains.iter().map(|row| row.owner));
    if owners.is_empty() { "none".into() } else { owners.join(", ") }
}

fn why(decision: &Decision, explanation: &Explanation) -> String {
    let backend = decision.backend;
    let [legacy, nft] = [&explanation.backends.legacy, &explanation.backends.nft];
    let kubelets = |survey: &Survey| survey.kubelet_chains.as_ref().map(Vec::len);
    match decision.reason {
        Reason::Forced => format!("IPTABLES_MODE names {backend}"),
        Reason::Kubelet if kubelets(legacy) != kubelets(nft) => {
            format!("{backend} holds more of kubelet's chains")
        }
        Reason::Kubelet if explanation.host_link.is_some() => {
            format!("kubelet's chains are in both, and the host's iptables leads to {backend}")
        }
        Reason::Kubelet => "a guess, since kubelet's chains are in both".into(),
        Reason::Remembered => {
            let source = explanation.remembered.as_ref().map(|remembered| remembered.from);
            let found = if source == Some("kubelet") { "kubelet's chains" } else { "the rules" };
            format!(
                "an earlier call found {found} in {backend} (`iptables-shim forget` clears that)"
            )
        }
        Reason::HostDaemon | Reason::RuleCount if decision.is_guess => {
            "a guess, from the tables that a user other than root can see".into()
        }
        Reason::HostDaemon => format!("only {backend} holds a host daemon's chains"),
        Reason::RuleCount if legacy.rules == Some(0) && nft.rules == Some(0) => {
            format!("neither holds a rule, and {backend} holds more chains")
        }
        Reason::RuleCount => format!("{backend} holds more rules"),
        Reason::HostLink => format!("a guess, since the host's own iptables leads to {backend}"),
        Reason::Firewalld => "a guess, since firewalld has flushed the legacy tables only".into(),
        Reason::Kernel => "a guess, since the kernel uses legacy tables and not nft ones".into(),
        Reason::Default if backend == Backend::Legacy => {
            "a guess, since only legacy is installed".into()
        }
        Reason::Default if nft.error.is_some() => "a guess, made without seeing the rules".into(),
        Reason::Default => "a guess, since nothing separates the backends".into(),
    }
}
