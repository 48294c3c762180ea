//! fail2ban. Each jail has a list of bans, which it enters from INPUT unless it is told otherwise.

use std::ptr;

use super::{Owner, begins};
use crate::doctor::{Fix, asked};
use crate::model::{Family, text};
use crate::ruleset::{Chain, Field, Place, Rule, Span, Statement, from_port, hook, number};
use crate::walk::Walker;

const PREFIX: &str = "f2b-";
/// Its nftables action names a jail's set so.
const NATIVE_PREFIXES: &[&str] = &["addr-set-", "addr6-set-"];

pub const OWNER: Owner = Owner { chains: &[PREFIX], ..Owner::named("fail2ban") };

/// A jail that is entered from the input hook, for some ports.
pub struct Jail<'a> {
    bans: Bans<'a>,
    protocols: Vec<Span>,
    ports: Vec<Span>,
}

enum Bans<'a> {
    Chain(&'a Chain),
    /// The name of an ipset, or of a native set.
    Set(Vec<u8>),
}

/// A jail for all ports is left out, since nothing shows that it is meant for a container's.
pub fn jails<'a>(walker: &Walker<'a>, family: Family) -> Vec<Jail<'a>> {
    let mut jails = Vec::new();
    for table in walker.tables.iter().filter(|table| table.sees(family)) {
        for chain in table.chains.iter().filter(|chain| chain.hook == Some(hook::INPUT)) {
            let place = Place::of(table, chain);
            for rule in &chain.rules {
                let Some(bans) = bans(walker, place, rule) else { continue };
                let asked = |field| asked::values(walker, place, rule, field, usize::MAX);
                let jail = Jail {
                    bans,
                    protocols: asked(Field::Protocol),
                    ports: asked(Field::DestinationPort),
                };
                let is_every_port = |span: &Span| {
                    [1, u16::MAX].map(from_port).iter().all(|&port| span.contains(port))
                };
                if !jail.ports.is_empty() && !jail.ports.iter().any(is_every_port) {
                    jails.push(jail);
                }
            }
        }
    }
    jails
}

fn bans<'a>(walker: &Walker, place: Place<'a>, rule: &Rule) -> Option<Bans<'a>> {
    if let Some(chain) = place.table.target(rule) {
        return OWNER.owns(chain).then_some(Bans::Chain(chain));
    }
    let name = |statement: &Statement| match statement.lookup() {
        Some(lookup) => Some(lookup.set.to_vec()),
        None => Some(asked::searched(walker, place, statement)?.0.name.clone()),
    };
    let is_jails = |name: &Vec<u8>| begins(name, &[PREFIX]) || begins(name, NATIVE_PREFIXES);
    rule.statements.iter().filter_map(name).find(is_jails).map(Bans::Set)
}

impl Jail<'_> {
    pub fn name(&self) -> String {
        match &self.bans {
            Bans::Chain(chain) => text::printable(&chain.name),
            Bans::Set(name) => text::printable(name),
        }
    }

    pub fn guards(&self, protocol: u8, port: u16) -> bool {
        let has_protocol = self.protocols.iter().any(|span| span.contains(number(&[protocol])));
        (has_protocol || self.protocols.is_empty())
            && self.ports.iter().any(|span| span.contains(from_port(port)))
    }

    /// Whether a packet that enters a chain can meet the bans there.
    pub fn is_in(&self, walker: &Walker, place: Place) -> bool {
        match &self.bans {
            Bans::Chain(chain) => ptr::eq(*chain, place.chain),
            Bans::Set(own) => place.chain.rules.iter().any(
                |rule| matches!(bans(walker, place, rule), Some(Bans::Set(name)) if name == *own),
            ),
        }
    }
}

pub fn move_jail(is_dockers: bool) -> Fix {
    let chain = if is_dockers { super::docker::USER_CHAIN } else { "FORWARD" };
    Fix::new()
        .note(format!("In that jail's settings, set `chain = {chain}`, or for an nftables action `chain_hook=forward`."))
        .note("Packets there have the container's own port, so give the jail that one. Then reload fail2ban.")
}
