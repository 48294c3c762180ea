//! Where rules must go to let containers' connections past whatever drops them.
//!
//! No policy is changed and nothing is put ahead of the rule that drops, so whatever else is
//! allowed or denied stays so.

use super::flows::{Flow, Goal};
use super::openings::{
    Opening, Selector, bind_to_zone, is_safe, needs_exemption, with_iptables, with_nft,
};
use super::packet::{Packet, Side};
use super::walk::{Skip, Stop, Walker};
use crate::doctor::commands::quote;
use crate::doctor::finding::Finding;
use crate::doctor::snapshot::interfaces::Interface;
use crate::doctor::snapshot::ruleset::TableRules;
use crate::model::tables::Family;

/// More drops than this in a row are copies that a broken client has left, and each costs a walk.
const MOST_EXEMPTIONS: usize = 8;

/// Where new rules go, and for what.
struct Site<'a> {
    stop: Stop<'a>,
    openings: Vec<Opening>,
}

pub struct Plan<'a, 'w> {
    walker: &'w Walker<'a>,
    /// Later rules first, so that no new rule changes the number of one that is still to come.
    sites: Vec<Site<'a>>,
    /// A drop that no command could safely let the containers past.
    pub by_hand: Option<Stop<'a>>,
    /// Plans for one table alone, as it would be without some of its rules.
    pub without: Option<(&'a TableRules, Skip<'w>)>,
}

impl<'a, 'w> Plan<'a, 'w> {
    pub fn new(walker: &'w Walker<'a>) -> Self {
        Self { walker, sites: Vec::new(), by_hand: None, without: None }
    }

    pub fn add_flow(&mut self, flow: &Flow) {
        let (family, members) = (flow.family, flow.network.selectors());
        self.add(family, &flow.from, &flow.to, &members);
        if flow.goal != Goal::Overlay {
            return;
        }
        // Pods on other nodes connect to these too.
        let mut inward = Vec::new();
        for overlay in &flow.exits {
            let from = Some(Selector::Interface(overlay.name.clone()));
            let opening = |to: &Selector| Opening {
                family,
                from: from.clone(),
                to: Some(to.clone()),
                is_reply: false,
            };
            inward.extend(members.iter().map(opening));
        }
        for packet in Packet::requests(family, &flow.to, &flow.from) {
            self.open(packet, &inward);
        }
    }

    /// Admits connections out of `from`, which `members` select, and their replies.
    pub fn add(&mut self, family: Family, from: &Side, to: &Side, members: &[Selector]) {
        let (mut outward, mut back) = (Vec::new(), Vec::new());
        for member in members {
            outward.push(Opening { family, from: Some(member.clone()), to: None, is_reply: false });
            back.push(Opening { family, from: None, to: Some(member.clone()), is_reply: true });
        }
        for packet in Packet::requests(family, from, to) {
            self.open(packet, &outward);
            self.open(packet.reply(), &back);
        }
    }

    /// Admits what stays on a bridge, and nothing that leaves it.
    pub fn add_bridged(&mut self, family: Family, bridge: &Interface) {
        let (side, name) = (Side::new(&[bridge], family), Selector::Interface(bridge.name.clone()));
        let within =
            [Opening { family, from: Some(name.clone()), to: Some(name), is_reply: false }];
        for packet in Packet::requests(family, &side, &side) {
            self.open(packet, &within);
            self.open(packet.reply(), &within);
        }
    }

    fn open(&mut self, packet: Packet, openings: &[Opening]) {
        let (walker, without) = (self.walker, self.without);
        for &(table, base) in &walker.hooks {
            if without.is_some_and(|(only, _)| !std::ptr::eq(only, table)) {
                continue;
            }
            // Past an exemption the packet goes on, and may meet another drop.
            let mut exempt = Vec::new();
            loop {
                let skip = |chain, rule| {
                    exempt.contains(&(chain, Some(rule)))
                        || without.is_some_and(|(_, skip)| skip(chain, rule))
                };
                let Some(found) = walker.stop_in(table, base, packet, &skip) else { break };
                let stop = Stop { chain: found.last.0, rule: found.last.1, ..found };
                if !stop.is_firewalld() && (exempt.len() == MOST_EXEMPTIONS || !is_safe(&stop)) {
                    self.by_hand = Some(found);
                    break;
                }
                openings.iter().for_each(|opening| self.record(stop, opening));
                if !needs_exemption(&stop) {
                    break;
                }
                exempt.push((stop.chain, stop.rule));
            }
        }
    }

    fn record(&mut self, stop: Stop<'a>, opening: &Opening) {
        let place =
            self.sites.iter().position(|site| site.stop.is_at(&stop)).unwrap_or_else(|| {
                let place = self.sites.partition_point(|site| site.stop.rule > stop.rule);
                self.sites.insert(place, Site { stop, openings: Vec::new() });
                place
            });
        if !self.sites[place].openings.contains(opening) {
            self.sites[place].openings.push(opening.clone());
        }
    }

    fn advice(&self) -> Option<String> {
        Some(format!(
            "Let the containers past {} by hand. It has many copies, or serves other traffic too, or has rules behind it that an accept would skip.",
            self.by_hand?
        ))
    }

    /// Every command, in order. Each is meant to run only if the one before it has succeeded.
    pub fn commands(&self) -> Vec<String> {
        if let Some(advice) = self.advice() {
            return vec![format!("! echo {}", quote(advice.as_bytes()))];
        }
        let (mut all, mut zones) = (Vec::new(), Vec::new());
        for (number, Site { stop, openings }) in self.sites.iter().enumerate() {
            if stop.is_firewalld() {
                // firewalld lets replies through by itself.
                for opening in openings {
                    let bind =
                        opening.from.iter().flat_map(|from| bind_to_zone(from, opening.family));
                    zones.extend(
                        bind.filter(|command| !zones.contains(command)).collect::<Vec<_>>(),
                    );
                }
            } else if stop.is_iptables() {
                all.extend(with_iptables(stop, openings, number));
            } else {
                all.extend(openings.iter().map(|opening| with_nft(stop, opening)));
            }
        }
        all.extend(zones);
        all
    }

    /// Adds the commands to a finding's fix, with what the operator should know about them.
    pub fn write(&self, mut finding: Finding) -> Finding {
        if let Some(advice) = self.advice() {
            return finding.note(advice);
        }
        if self.sites.is_empty() {
            return finding.note("Rules that name single pods or containers do this. Delete those that are not meant.");
        }
        let stops = || self.sites.iter().map(|site| &site.stop);
        if stops().any(|stop| !stop.is_firewalld()) {
            finding = finding.note(
                "This admits the containers' own connections until a reboot or a reload, so add the same to the host's firewall settings.",
            );
        }
        if stops().any(|stop| stop.table.chains.iter().any(|chain| chain.name.starts_with(b"ufw")))
        {
            finding = finding.note("With ufw that is: ufw route allow in on INTERFACE");
        }
        finding.run_all(self.commands())
    }
}
