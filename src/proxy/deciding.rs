//! Running the pure decision on the live host: reading the claim, trying failed probes again, and
//! storing the outcome.

use super::{Error, Host};
use crate::decide::{self, Decision, Reason};
use crate::exec::{self, HostRoot};
use crate::model::Claim;
use crate::model::Confidence::Guess;
use crate::netfilter::{ProbeError, Probed};
use crate::os::{self, with_retries};

impl Host<'_> {
    /// Where the next call goes, with a mistyped `IPTABLES_SHIM_HOST_ROOT` taken for an unseen link.
    pub fn decide_despite_bad_root(&self) -> Probed<Decision> {
        self.run(decide::decide)
    }

    /// Where the next call goes, or why it fails.
    pub fn decide(&self) -> Result<Decision, Error> {
        self.check_host_root(self.decide_despite_bad_root()?)
    }

    /// The same, with kubelet's chains as the reason wherever they support it.
    pub fn explained(&self) -> Result<Decision, Error> {
        self.check_host_root(self.run(decide::explained)?)
    }

    /// The backend that the host uses, even if the claim keeps calls in the other one.
    pub fn live(&self) -> Probed<Decision> {
        self.run(decide::live)
    }

    /// Where arptables and ebtables go. They follow the claim, and never make or change one: their rules
    /// are no evidence, and they may run the other backend's variant.
    pub fn follow_claim(self) -> Result<Decision, Error> {
        let claim = self.settings.forced.is_none().then(|| self.claim().ok()?).flatten();
        claim.map_or_else(|| self.decide(), |claim| Ok(Decision::recall(claim)))
    }

    /// Whether the next call's backend is more than a guess. A failed probe is no answer yet.
    pub fn has_answer(&self) -> Result<bool, Error> {
        let next = match self.decide() {
            Err(Error::CouldNotProbe(_)) => return Ok(false),
            next => next?,
        };
        // A claim that was made on equal counts keeps the confidence `guess`, so check today's rules too.
        let supports = |live: Decision| live.backend == next.backend && live.confidence > Guess;
        Ok(next.confidence > Guess || self.live().is_ok_and(supports))
    }

    fn run(&self, policy: fn(&Self, Option<Claim>) -> Probed<Decision>) -> Probed<Decision> {
        if let Some(backend) = self.settings.forced {
            return Ok(Decision::forced(backend));
        }
        let claim = || self.claim().ok().flatten();
        let attempt = || match self.claim().and_then(|cached| policy(self, cached)) {
            Err(_) if !self.may_write_rules() => Err(ProbeError::NoNetAdmin),
            outcome => outcome,
        };
        match with_retries(attempt) {
            Err(ProbeError::NoNetAdmin) => Ok(decide::without_privilege(self, claim())),
            Err(error) => decide::after_failure(self, claim()).ok_or(error),
            decision => decision,
        }
    }

    fn check_host_root(&self, decision: Decision) -> Result<Decision, Error> {
        if decide::bad_host_root_is_fatal(decision, self.claim().ok().flatten()) {
            if let Ok(HostRoot::Mistyped(root)) = self.locator.host_root() {
                return Err(exec::Error::BadHostRoot(root.clone()).into());
            }
        }
        Ok(decision)
    }

    /// Stores the claim of a decision that calls are about to follow, and gives the notice of a move.
    /// Returns the decision to follow, which is another call's if that stored its claim first.
    pub fn commit(self, decision: Decision) -> Decision {
        let is_stored = |claim| self.claim() == Ok(Some(claim));
        let changed = decision.claim.filter(|&claim| !is_stored(claim));
        let has_news = changed.is_some() || self.new_built_in().is_some();
        // A caller that cannot write rules must not steer those that can.
        if !has_news || !self.may_write_rules() {
            return decision;
        }
        if let Some(modules) = self.new_built_in() {
            self.cache.store_built_in(modules);
        }
        if let Some(winner) = changed.and_then(|claim| self.cache.store(claim)) {
            return Decision::recall(winner);
        }
        // This closes the sockets. If the caller closed stderr, one of them has its number.
        drop(self);
        if decision.leaves_rules_behind {
            announce_move(decision);
        }
        decision
    }
}

fn announce_move(Decision { backend: to, reason, .. }: Decision) {
    let why = match reason {
        Reason::Kubelet => "where kubelet's chains are",
        Reason::HostDaemon => "where a host daemon's chains are",
        Reason::HostLink => "where the host's own iptables leads",
        _ => "which the evidence now favours",
    };
    let from = to.other();
    os::say_as_comment(&format_args!(
        "calls move from {from} to {to}, {why}; the rules in {from} stay behind, and `iptables-shim doctor` lists them"
    ));
}
