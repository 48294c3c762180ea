//! The explanation as a person reads it.

use super::{ChainRow, Explanation, Survey, TableRow};
use crate::decide::{Decision, Doubt, Reason};
use crate::model::markers::ALL_OF_KUBELETS;
use crate::model::{Backend, Confidence, Lack, Table, markers};

const UNSEEN: &str = "?";

pub fn render(explanation: &Explanation, decision: Option<&Decision>) -> String {
    let surveys = [&explanation.backends.legacy, &explanation.backends.nft];
    let rows = rows(surveys);
    let width = rows.iter().map(|[_, legacy, _]| legacy.len()).max().unwrap_or(0);
    let mut text = String::new();
    for [label, legacy, nft] in rows {
        text += &format!("{label:18}{legacy:width$}    {nft}\n");
    }
    text += "\n";
    for (backend, survey) in Backend::BOTH.into_iter().zip(surveys) {
        text.extend(survey.error.iter().map(|why| format!("could not probe {backend}: {why}\n")));
    }
    let Some(decision) = decision else { return text };
    let mut field = |label: &str, value: &str| text += &format!("{label:12}{value}\n");
    field("backend", decision.backend.name());
    field("reason", &format!("{}: {}", decision.reason, why(decision, explanation)));
    field("confidence", &confidence(decision, explanation));
    if let Some(lack) = decision.passed_over {
        field("passed over", &format!("{}: {}", decision.backend.other(), lacking(lack)));
    }
    if let Some(pin) = explanation.pinned {
        field("pinned", &format!("calls go straight to {pin} (`iptables-shim install` unpins)"));
    }
    explanation.outcome.binary.iter().for_each(|binary| field("binary", binary));
    explanation.outcome.error.iter().for_each(|error| field("binary", &format!("none: {error}")));
    text
}

/// Each row has a label, legacy's cell and nft's.
fn rows(surveys: [&Survey; 2]) -> Vec<[String; 3]> {
    let mut rows = vec![["", "legacy", "nft"].map(String::from)];
    let mut add = |label: &str, cell: &dyn Fn(&Survey) -> Option<String>| {
        let [legacy, nft] = surveys.map(|survey| cell(survey).unwrap_or(UNSEEN.into()));
        rows.push([label.into(), legacy, nft]);
    };
    let share = |chains: &[ChainRow]| format!("{} of {ALL_OF_KUBELETS}", chains.len());
    add("kubelet's chains", &|survey| survey.kubelet_chains.as_deref().map(share));
    add("daemons' chains", &|survey| survey.daemon_chains.as_deref().map(owners));
    add("rules", &|survey| match survey.active? {
        true => Some(survey.rules?.to_string()),
        false => Some("0 (not loaded)".into()),
    });
    for (family, name) in Table::all().map(|table| (table.family.name(), table.name)) {
        let is_this = |row: &&TableRow| row.family == family && row.table == name;
        let mut seen = surveys.iter().flat_map(|survey| survey.tables.iter().flatten());
        if seen.any(|row| is_this(&row)) {
            add(&format!("  {family} {name}"), &|survey| {
                let row = survey.tables.as_ref()?.iter().find(is_this);
                Some(row.map_or("-".into(), |row| row.rules.to_string()))
            });
        }
    }
    add("DROP policies", &|survey| Some(survey.drop_policies?.to_string()));
    rows
}

fn owners(chains: &[ChainRow]) -> String {
    let mut owners: Vec<_> = markers::DAEMONS.iter().map(|marker| marker.owner.name()).collect();
    owners.retain(|&owner| chains.iter().any(|row| row.owner == owner));
    owners.dedup();
    if owners.is_empty() { "none".into() } else { owners.join(", ") }
}

fn why(decision: &Decision, explanation: &Explanation) -> String {
    let backend = decision.backend;
    let [legacy, nft] = [&explanation.backends.legacy, &explanation.backends.nft];
    let has_no_rule = |survey: &Survey| (survey.rules, survey.drop_policies) == (Some(0), Some(0));
    match decision.reason {
        Reason::Forced => format!("IPTABLES_MODE names {backend}"),
        Reason::Kubelet => match decision.doubt {
            Some(Doubt::Tie { follows_link: true }) => {
                format!("kubelet's chains are in both, and the host's iptables leads to {backend}")
            }
            Some(Doubt::Tie { .. }) => {
                "kubelet's chains are in both, and a tie stays with earlier calls or goes to nft"
                    .into()
            }
            _ => format!("{backend} holds more of kubelet's chains"),
        },
        Reason::Remembered => {
            let earlier = match explanation.remembered["from"].as_str() {
                Some("kubelet") => "an earlier call found kubelet's chains in",
                _ => "earlier calls were sent to",
            };
            format!("{earlier} {backend} (`iptables-shim forget` clears that)")
        }
        Reason::HostDaemon => format!("only {backend} holds a host daemon's chains"),
        Reason::RuleCount if has_no_rule(legacy) && has_no_rule(nft) => {
            format!("neither holds a rule, and {backend} holds more chains")
        }
        Reason::RuleCount => format!("{backend} holds more rules"),
        Reason::HostLink => format!("the host's own iptables leads to {backend}"),
        Reason::Firewalld => "firewalld has flushed the legacy tables only".into(),
        _ if decision.passed_over.is_some() => format!("{} would not work", backend.other()),
        Reason::Kernel => "the kernel has legacy table modules loaded, and no nft_compat".into(),
        Reason::Default if nft.error.is_some() => "made without seeing the rules".into(),
        Reason::Default => "nothing separates the backends".into(),
    }
}

fn confidence(decision: &Decision, explanation: &Explanation) -> String {
    let cause = match (decision.confidence, decision.doubt) {
        (Confidence::Guess | Confidence::Observed, _) => return decision.confidence.name().into(),
        (_, Some(Doubt::Tie { .. })) => "a tie",
        (_, Some(Doubt::PartialView)) => "this caller cannot see all of both backends",
        (_, Some(Doubt::CachedDoubt)) => "from the cache, which had not observed it either",
        _ if decision.reason == Reason::Remembered => "from the cache",
        _ if explanation.host_link == Some(decision.backend.other()) => {
            "the host's own iptables leads to the other backend"
        }
        _ => "neither backend is empty",
    };
    format!("inferred: {cause}")
}

fn lacking(lack: Lack) -> String {
    match lack {
        Lack::Binary => "its real binary is not installed".into(),
        Lack::NetRaw => "it needs CAP_NET_RAW, which this caller lacks".into(),
        Lack::Lock => "the path of the xtables lock is a directory".into(),
        Lack::Socket => "this caller may not open its kind of socket".into(),
        Lack::Ipv6(module) => format!("it would not work for IPv6, for want of {module}"),
        Lack::Core(module) | Lack::Part(module) => {
            format!("the kernel has no {module}, and this caller cannot load it")
        }
    }
}
