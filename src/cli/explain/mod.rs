//! `explain`: the decision, and everything that it could have been made from.

mod table;

use serde::Serialize;

use super::Error;
use crate::backend::Backend;
use crate::decide::{Decision, Detail, Evidence, Remembered};
use crate::error::{self, ProbeError, Probed};
use crate::host::Host;
use crate::invocation::Tool;
use crate::locate::Locator;
use crate::markers::{self, Marker};
use crate::probe::privilege;
use crate::settings::Settings;
use crate::{sorted, text};

/// The fields that `explain` and `doctor` share. Each is null where there is no answer.
#[derive(Serialize)]
pub struct Outcome {
    pub backend: Option<Backend>,
    pub reason: Option<&'static str>,
    pub guess: Option<bool>,
    pub binary: Option<String>,
    /// Why an iptables call would fail.
    pub error: Option<String>,
}

impl Outcome {
    pub fn new(decision: &Probed<Decision>, locator: &Locator) -> Self {
        let binary = decision
            .clone()
            .map_err(error::Error::from)
            .and_then(|decision| locator.find(Tool::IPTABLES, decision.backend));
        let decision = decision.as_ref().ok();
        Self {
            backend: decision.map(|decision| decision.backend),
            reason: decision.map(|decision| decision.reason.name()),
            guess: decision.map(|decision| decision.is_guess),
            error: binary.as_ref().err().map(ToString::to_string),
            binary: binary.ok().map(|path| text::path(&path)),
        }
    }
}

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    outcome: Outcome,
    remembered: Option<Recollection>,
    host_link: Option<Backend>,
    backends: Backends,
}

#[derive(Serialize)]
struct Recollection {
    backend: Backend,
    from: &'static str,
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
    let decision = host.decide(Detail::Reason);
    let explanation = Explanation {
        outcome: Outcome::new(&decision, locator),
        remembered: match host.remembered() {
            Ok(Some(Remembered::Kubelet(backend))) => {
                Some(Recollection { backend, from: "kubelet" })
            }
            Ok(Some(Remembered::Rules(backend))) => Some(Recollection { backend, from: "rules" }),
            _ => None,
        },
        host_link: host.host_link().ok().flatten(),
        backends: Backends {
            legacy: survey(&host, Backend::Legacy),
            nft: survey(&host, Backend::Nft),
        },
    };
    drop(host);
    if json {
        super::print_json(&explanation)?;
    } else {
        super::print(&table::render(&explanation, decision.as_ref().ok()))?;
    }
    decision.map(drop).map_err(Error::from)
}

fn survey(host: &Host, backend: Backend) -> Survey {
    let mut survey = Survey::default();
    if let Err(error) = privilege::require().and_then(|()| fill(&mut survey, host, backend)) {
        survey.error = Some(error.to_string());
    }
    survey
}

fn fill(survey: &mut Survey, host: &Host, backend: Backend) -> Probed<()> {
    let rules = host.rules(backend)?;
    let tables = sorted::distinct(rules.tables());
    let is_partial = host.is_partly_hidden(backend)?;
    survey.active = Some(match backend {
        Backend::Legacy => host.listing()?.is_supported(),
        Backend::Nft => host.nft()?.is_active(),
    });
    if !(is_partial && tables.is_empty()) {
        survey.kubelet_chains = Some(chain_rows(host, backend, markers::KUBELET)?);
        survey.daemon_chains = Some(chain_rows(host, backend, markers::DAEMONS)?);
    }
    if is_partial {
        return Err(ProbeError::NotRoot);
    }
    let mut rows = Vec::new();
    for table in tables {
        let tally = rules.tally(table)?;
        let (family, table) = (table.family.name(), table.name);
        rows.push(TableRow { family, table, rules: tally.rules, user_chains: tally.user_chains });
    }
    survey.rules = Some(rows.iter().map(|row| row.rules).sum());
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
