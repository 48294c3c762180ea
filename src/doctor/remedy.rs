//! What to do about a rule that drops containers' connections: the remedy of whoever owns the rule.
//!
//! doctor cannot know an owner's policy, so it writes no rule in an owner's place. A remedy that
//! would admit more than the dead connection is printed as a comment, with what else it admits.

use super::commands::quote;
use super::finding::Finding;
use super::networks::Kind;
use super::owners;
use super::snapshot::ruleset::{Chain, ChainKind, TableRules};

/// A forwarded connection, and where it is dropped.
pub struct Dropped<'a> {
    pub table: &'a TableRules,
    pub chain: &'a Chain,
    /// Whose connection it is.
    pub kind: Kind,
    /// The interface that it arrives on, if that exists yet. A final `+` is a wildcard.
    pub input: Option<&'a [u8]>,
    /// The interface that it would leave by, if that is known.
    pub output: Option<&'a [u8]>,
}

impl Dropped<'_> {
    /// Adds the remedy to a finding's fix.
    pub fn advise(&self, finding: Finding) -> Finding {
        let Self { table, chain, kind, .. } = *self;
        let has_chain = |prefix| table.chains.iter().any(|one| owners::begins(&one.name, prefix));
        // A built-in chain's policy and last rules belong to the firewall that runs in the table.
        let is_in = |prefix| {
            owners::begins(&chain.name, prefix)
                || chain.kind == ChainKind::BuiltIn && has_chain(prefix)
        };
        let input = self.input.map_or("INTERFACE".into(), quote);
        if chain.name == b"DOCKER-USER" {
            finding.note("DOCKER-USER holds the operator's own rules. Narrow this one, or put a RETURN for this traffic ahead of it.")
        } else if table.name == b"firewalld" || has_chain("FORWARD_direct") && is_in("FWD_ IN_") {
            firewalld(finding, kind, &input)
        } else if kind == Kind::Docker && is_in("DOCKER") {
            restart_docker(finding)
        } else if kind != Kind::Docker && is_in("ufw") {
            let output = self.output.map_or("INTERFACE".into(), quote);
            let is_known = self.input.is_some() && self.output.is_some();
            finding
                .note("ufw decides what this host forwards. To admit this traffic:")
                .run_if(is_known, [format!("ufw route allow in on {input} out on {output}")])
        } else if is_in("DOCKER") {
            finding.note(format!(
                "Docker drops all forwarded traffic but its own. Accept the traffic from {input}, and its replies, in DOCKER-USER."
            ))
        } else {
            finding.note(format!(
                "Accept the traffic from {input}, and its replies, ahead of this drop, in the file or program that sets up {table}."
            ))
        }
    }
}

fn firewalld(finding: Finding, kind: Kind, input: &str) -> Finding {
    let bind = |zone| {
        ["", " --permanent"]
            .map(|when| format!("firewall-cmd{when} --zone={zone} --change-interface={input}"))
    };
    if kind == Kind::Docker {
        return finding
            .note("Docker keeps its bridges in the zone `docker`, and does not start if one is in another.")
            .run(bind("docker"));
    }
    finding
        .note("No zone or policy of firewalld's admits this traffic. The trusted zone would, and would also")
        .note("admit it to this host and to all of its networks. If that is acceptable:")
        .suggest(bind("trusted"))
}

pub fn restart_docker(finding: Finding) -> Finding {
    finding
        .note("Restart Docker, which writes its rules again. This stops its containers unless live-restore is on.")
        .run(["systemctl restart docker".into()])
}
