//! What becomes of a new, forwarded connection in one table.
//!
//! This follows only the rules that apply to whole interfaces or address ranges. That is how
//! Docker, network plugins and firewalld's zones let containers through.

use std::collections::{HashMap, HashSet};

use super::owners;
use crate::inspect::ruleset::{Chain, Verdict};
use crate::tables::Family;

const FORWARD_HOOK: u32 = libc::NF_INET_FORWARD as u32;

/// The traffic that a run of jumps has selected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope<'a> {
    pub input: Option<&'a [u8]>,
    pub by_address: bool,
}

#[derive(Default)]
pub struct ForwardPath<'a> {
    /// The policy drops whatever no rule accepts.
    policy_is_drop: bool,
    /// A rule drops or rejects whatever reaches it.
    pub has_last_word: bool,
    /// The traffic that is accepted.
    pub openings: Vec<Scope<'a>>,
    /// A chain of Kubernetes' or a network plugin's accepts something, however narrow.
    pub has_pod_rules: bool,
}

impl<'a> ForwardPath<'a> {
    pub fn trace(chains: &'a [Chain], family: Family) -> Self {
        let by_name: HashMap<&[u8], &Chain> =
            chains.iter().map(|chain| (&*chain.name, chain)).collect();
        let starts = chains.iter().filter(|chain| chain.hook == Some(FORWARD_HOOK));
        let mut path = Self {
            policy_is_drop: starts.clone().any(|chain| chain.policy_is_drop),
            ..Self::default()
        };
        // The flag says that some jump on the way had a narrower condition.
        let mut ahead: Vec<_> = starts.map(|chain| (chain, Scope::default(), false)).collect();
        let mut visited = HashSet::new();
        while let Some((chain, outer, outer_is_narrow)) = ahead.pop() {
            if !visited.insert((&chain.name, outer, outer_is_narrow)) {
                continue;
            }
            for rule in
                chain.rules.iter().filter(|rule| rule.address.is_none_or(|own| own == family))
            {
                let own =
                    Scope { input: rule.input.as_deref(), by_address: rule.address.is_some() };
                let scope = Scope {
                    input: own.input.or(outer.input),
                    by_address: own.by_address || outer.by_address,
                };
                let is_narrow = rule.is_narrow || outer_is_narrow;
                match &rule.verdict {
                    Verdict::Accept => {
                        path.has_pod_rules |= owners::serves_pods(&chain.name);
                        path.openings.extend((!is_narrow).then_some(scope));
                    }
                    Verdict::Refuse => {
                        path.has_last_word |= !is_narrow && scope == Scope::default()
                    }
                    Verdict::Jump(name) => {
                        ahead.extend(by_name.get(&**name).map(|&next| (next, scope, is_narrow)));
                        continue;
                    }
                    Verdict::Return => {}
                    Verdict::Other => continue,
                }
                // Nothing gets past a verdict without conditions.
                if !rule.is_narrow && own == Scope::default() {
                    break;
                }
            }
        }
        path
    }

    pub fn is_closed(&self) -> bool {
        self.policy_is_drop || self.has_last_word
    }

    /// Whether traffic from `interface` is accepted, by its name or by an address range.
    pub fn admits(&self, interface: &[u8]) -> bool {
        self.openings.iter().any(|scope| match scope.input {
            None => true,
            Some([prefix @ .., b'+']) => interface.starts_with(prefix),
            Some(name) => name == interface,
        })
    }

    /// Whether any pod's traffic is accepted.
    pub fn admits_pods(&self) -> bool {
        self.openings.iter().any(|scope| scope.input.is_none_or(owners::is_for_pods))
    }
}
