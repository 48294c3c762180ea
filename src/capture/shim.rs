//! The shim's own decision, and the evidence and privileges that it rests on.

use serde::{Deserialize, Serialize};

use super::{Captured, Key, Live, Machine, ReadError, SavedPath, rules};
use crate::decide::Decision;
use crate::exec::{HostRoot, Locator, Program};
use crate::model::markers::{Marker, Sighting};
use crate::model::{Backend, Confidence, Tool, text};
use crate::netfilter::ProbeError;
use crate::os::privilege;
use crate::proxy::{self, Host, Settings};

/// Where the next iptables call goes: the fields that `explain` and `doctor` share.
/// Each is null where there is no answer.
#[derive(Default, Serialize, Deserialize)]
pub struct NextCall {
    pub backend: Option<Backend>,
    pub reason: Option<String>,
    pub guess: Option<bool>,
    pub confidence: Option<String>,
    pub binary: Option<String>,
    /// Why an iptables call would fail.
    pub error: Option<String>,
}

impl NextCall {
    pub fn new(decision: &Result<Decision, proxy::Error>, locator: &Locator) -> Self {
        let find = |decision: &Decision| Program::find(locator, Tool::IPTABLES, decision.backend);
        let binary = decision.as_ref().map(find).map_err(ToString::to_string);
        let binary = binary.and_then(|found| found.map_err(|error| error.to_string()));
        let decision = decision.as_ref().ok();
        Self {
            backend: decision.map(|decision| decision.backend),
            reason: decision.map(|decision| decision.reason.name().into()),
            guess: decision.map(Decision::is_guess),
            confidence: decision.map(|decision| decision.confidence.name().into()),
            error: binary.as_ref().err().cloned(),
            binary: binary.ok().map(|program| text::path(&program.binary)),
        }
    }
}

/// The backend that the host uses, even if the cache keeps calls in the other one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HostBackend {
    pub backend: Backend,
    /// The rules left the choice open.
    pub is_guess: bool,
    /// Its confidence is more than `guess`.
    pub has_evidence: bool,
    /// Its confidence is `observed`.
    pub is_observed: bool,
}

impl From<Decision> for HostBackend {
    fn from(decision: Decision) -> Self {
        Self {
            backend: decision.backend,
            is_guess: decision.is_guess(),
            has_evidence: decision.confidence > Confidence::Guess,
            is_observed: decision.confidence == Confidence::Observed,
        }
    }
}

pub fn next_call(machine: &Machine) -> NextCall {
    let read = machine.fact(Key::new("next-call"), |live| {
        Ok(NextCall::new(&live.host.explained(), live.locator))
    });
    read.unwrap_or_else(|error| NextCall { error: Some(error.to_string()), ..NextCall::default() })
}

/// A decision counts only if it rests on the rules that the diagnosis began with.
fn on_same_rules(live: &Live, decision: Decision) -> Captured<HostBackend> {
    // Any other failure to get the generation is reported by the reads of the rules.
    let has_changed =
        privilege::may_see_rules() && live.require_same_nft() == Err(ReadError::Changed);
    if has_changed { Err(ReadError::Changed) } else { Ok(decision.into()) }
}

pub fn host_backend(machine: &Machine) -> Captured<HostBackend> {
    machine.fact(Key::new("host-backend"), |live| on_same_rules(live, live.host.live()?))
}

/// The same with `IPTABLES_MODE` ignored.
pub fn unforced_host_backend(machine: &Machine) -> Captured<HostBackend> {
    machine.fact(Key::new("unforced-host-backend"), |live| {
        let settings = Settings { forced: None, ..live.settings.clone() };
        let decision = Host::new(&settings, live.locator).live()?;
        on_same_rules(live, decision)
    })
}

/// The backend that `IPTABLES_MODE` names.
pub fn forced_backend(machine: &Machine) -> Captured<Option<Backend>> {
    machine.fact(Key::new("forced-backend"), |live| Ok(live.settings.forced))
}

/// The backend in which an earlier call found kubelet's chains.
pub fn kubelet_was_in(machine: &Machine) -> Captured<Option<Backend>> {
    machine.fact(Key::new("kubelet-was-in"), |live| Ok(live.host.kubelet_was_in()?))
}

/// Those of `markers` that a backend holds, in each family.
pub fn sightings(
    machine: &Machine,
    backend: Backend,
    markers: &'static [Marker],
) -> Captured<Vec<Sighting>> {
    let held = rules::marker_chains(machine, backend)?;
    Ok(held.iter().copied().filter(|seen| markers.contains(seen.marker)).collect())
}

pub fn has_firewalld_table(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("has-firewalld-table"), |live| Ok(live.host.nft()?.has_firewalld()))
}

/// Fails if the caller cannot see all of `backend`.
pub fn require_whole(machine: &Machine, backend: Backend) -> Captured<()> {
    let obstacle = machine.fact(Key::about("obstacle", backend.name()), |live| {
        Ok(live.host.obstacle(backend)?.map(|obstacle| obstacle.to_string()))
    })?;
    obstacle.map_or(Ok(()), |obstacle| Err(ReadError::Failed(obstacle)))
}

/// Whether the caller has CAP_NET_ADMIN over this network namespace.
pub fn has_net_admin(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("has-net-admin"), |_| Ok(privilege::may_see_rules()))
}

pub fn require_net_admin(machine: &Machine) -> Captured<()> {
    if has_net_admin(machine)? { Ok(()) } else { Err(ProbeError::NoNetAdmin.into()) }
}

pub fn has_net_raw(machine: &Machine) -> Captured<bool> {
    machine.fact(Key::new("has-net-raw"), |_| Ok(privilege::has(privilege::NET_RAW)))
}

/// The host's root, where it is visible.
pub fn host_root(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("host-root"), |live| Ok(live.host.root()?.map(SavedPath::new)))
}

/// Where to read the host's own files: under its root if that is visible, and else here.
pub fn files_root(machine: &Machine) -> Captured<SavedPath> {
    Ok(host_root(machine)?.unwrap_or_else(|| SavedPath::new("/")))
}

/// What `IPTABLES_SHIM_HOST_ROOT` names, if that is no directory.
pub fn mistyped_host_root(machine: &Machine) -> Captured<Option<SavedPath>> {
    machine.fact(Key::new("mistyped-host-root"), |live| {
        let HostRoot::Mistyped(root) = live.locator.host_root()? else { return Ok(None) };
        Ok(Some(SavedPath::new(root)))
    })
}
