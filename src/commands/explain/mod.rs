//! `explain`: the decision, and everything that it could have been made from.

mod table;

use serde::Serialize;
use serde_json::{Value, json};

use super::Error;
use crate::capture::shim::NextCall;
use crate::decide::Decision;
use crate::exec::Locator;
use crate::install;
use crate::model::markers::{self, Marker};
use crate::model::{Backend, Basis, Claim, Family, Table, Tally};
use crate::netfilter::{Probed, require_net_admin};
use crate::proxy::{Host, Settings};

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    outcome: NextCall,
    /// The cached backend, and what it rests on.
    remembered: Value,
    /// The backend that a guess would have preferred, and what it lacks.
    passed_over: Value,
    /// The backend that the shim's own `iptables` link leads straight to.
    pinned: Option<Backend>,
    host_link: Option<Backend>,
    backends: Backends,
}

#[derive(Serialize)]
struct Backends {
    legacy: Survey,
    nft: Survey,
}

/// One backend. What could not be seen is null, and `error` says why.
#[derive(Default, Serialize)]
struct Survey {
    /// Whether the kernel has the backend loaded or built in.
    active: Option<bool>,
    kubelet_chains: Option<Vec<ChainRow>>,
    daemon_chains: Option<Vec<ChainRow>>,
    rules: Option<u64>,
    drop_policies: Option<u64>,
    tables: Option<Vec<TableRow>>,
    error: Option<String>,
}

#[derive(Serialize)]
struct ChainRow {
    family: &'static str,
    table: &'static str,
    chain: &'static str,
    owner: &'static str,
}

#[derive(Serialize)]
struct TableRow {
    family: &'static str,
    table: &'static str,
    rules: u64,
    user_chains: u64,
}

pub fn run(settings: &Settings, locator: &Locator, json: bool) -> Result<(), Error> {
    let host = Host::new(settings, locator);
    let decision = host.explained();
    let survey = |backend| {
        let mut survey = Survey::default();
        let filled = require_net_admin().and_then(|()| fill(&mut survey, &host, backend));
        Survey { error: filled.err().map(|error| error.to_string()), ..survey }
    };
    let explanation = Explanation {
        outcome: NextCall::new(&decision, locator),
        remembered: host.claim().ok().flatten().map(remembered).into(),
        passed_over: decision.as_ref().ok().and_then(passed_over).into(),
        pinned: install::recorded_directory(locator).ok().and_then(install::pinned_backend),
        host_link: host.link().ok().flatten(),
        backends: Backends { legacy: survey(Backend::Legacy), nft: survey(Backend::Nft) },
    };
    drop(host);
    match json {
        true => super::print_json(&explanation)?,
        false => super::print(&table::render(&explanation, decision.as_ref().ok()))?,
    }
    decision.map(drop).map_err(Error::from)
}

fn remembered(Claim { backend, basis, .. }: Claim) -> Value {
    // Scripts know three values, so a claim that rests on the link alone shows as a guess.
    let from = if basis == Basis::Link { Basis::Guess } else { basis };
    json!({ "backend": backend.name(), "from": from.name() })
}

fn passed_over(decision: &Decision) -> Option<Value> {
    let lack = decision.passed_over?;
    Some(json!({ "backend": decision.backend.other().name(), "lacks": lack.name() }))
}

fn fill(survey: &mut Survey, host: &Host, backend: Backend) -> Probed<()> {
    let rules = host.rules(backend)?;
    let tables: Vec<_> = Table::all().filter(|table| rules.tables().contains(table)).collect();
    let obstacle = host.obstacle(backend)?;
    survey.active = match backend {
        Backend::Legacy => Some(host.listing()?.supports(Family::Ip)),
        Backend::Nft => Some(host.nft()?.is_active()).filter(|_| obstacle.is_none()),
    };
    if !(obstacle.is_some() && tables.is_empty()) {
        survey.kubelet_chains = Some(chain_rows(host, backend, markers::KUBELET)?);
        survey.daemon_chains = Some(chain_rows(host, backend, markers::DAEMONS)?);
    }
    if let Some(obstacle) = obstacle {
        return Err(obstacle);
    }
    let mut rows = Vec::new();
    let mut policies = 0;
    for table in tables {
        let Tally { rules, user_chains, drop_policies } = rules.tally(table)?;
        policies += drop_policies;
        rows.push(TableRow { family: table.family.name(), table: table.name, rules, user_chains });
    }
    survey.rules = Some(rows.iter().map(|row| row.rules).sum());
    survey.drop_policies = Some(policies);
    survey.tables = Some(rows);
    Ok(())
}

fn chain_rows(host: &Host, backend: Backend, markers: &'static [Marker]) -> Probed<Vec<ChainRow>> {
    let rows = host.sightings(backend, markers)?.into_iter().map(|sighting| {
        let Marker { owner, table, chain } = *sighting.marker;
        ChainRow { family: sighting.family.name(), table, chain, owner: owner.name() }
    });
    Ok(rows.collect())
}
