//! What to do about a connection that dies of something other than a dropping rule.

use crate::doctor::Fix;
use crate::doctor::connections::{Fault, Flaw, Goal, Judge, Requirement};
use crate::doctor::fixes::shell::quote;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{self, cni_plugins, docker, kube_proxy, podman};
use crate::ruleset::{Interface, Place};
use crate::walk::Cause;

pub fn for_flaw(judge: &Judge, requirement: &Requirement, fault: &Fault) -> Fix {
    let kind = requirement.network.kind;
    let advice = |text: &str| Fix::new().note(text);
    if let Some(place) = fault.bypass() {
        let is_notrack = fault.walk.is_untracked();
        return Fix::new()
            .note_if(
                is_notrack,
                "A NOTRACK rule keeps them from conntrack, and so from the nat table.",
            )
            .and(remove_rule(judge, requirement, place));
    }
    if let Some(place) = fault.meddler() {
        return match fault.walk.cause.is_routing() {
            true => advice("See where `ip rule` sends that mark, and `ip route show table all`."),
            false => remove_rule(judge, requirement, place),
        };
    }
    let down = requirement.network.bridge().filter(|bridge| !bridge.is_up);
    if let Some(bridge) = down.filter(|_| matches!(fault.flaw, Flaw::Dropped)) {
        return advice("Unless it was set down on purpose:")
            .suggest([format!("ip link set {} up", quote(&bridge.name))]);
    }
    match fault.flaw {
        Flaw::Dropped if fault.walk.cause == Cause::Hairpin => cni_plugins::turn_hairpin_on(),
        Flaw::Dropped if fault.walk.cause == Cause::UnreadQueue => advice(
            "Start the program that should read the queue. If that is gone for good, remove its rule.",
        ),
        Flaw::Dropped if requirement.network.bridge().is_some_and(Interface::is_bare_docker0) => {
            docker::restore_bridge_address()
        }
        Flaw::NoMasquerade if requirement.goal == Goal::Hairpin => kube_proxy::restart(),
        Flaw::NoMasquerade if requirement.goal == Goal::Forward => advice(
            "The server answers the visitor directly. Masquerade these connections, by the address and port that they are forwarded to.",
        ),
        Flaw::Dropped
            if requirement.goal == Goal::OtherEntrance && fault.walk.cause == Cause::Routing =>
        {
            advice(
                "rp_filter has dropped packets here. Route the replies by the interface that a connection came in by, or set rp_filter to 2 there.",
            )
        }
        Flaw::Dropped | Flaw::Misrouted if requirement.goal != Goal::PublishedBesideVpn => advice(
            "No firewall rule is at fault. See `ip link`, `bridge link`, `ip route show table all`, `ip rule`, and the link's sysctls under net.ipv4.conf.",
        ),
        Flaw::Dropped | Flaw::Misrouted | Flaw::ReplyAstray => advice(
            "A VPN has taken the route back. Mark the connections that come in by the uplink with CONNMARK, and have an `ip rule` route their replies by the uplink.",
        ),
        Flaw::AtRisk => advice(for_risk(fault.walk.cause)),
        Flaw::NoListener if requirement.goal == Goal::LoopbackPort => {
            advice("Restart the container, which starts its docker-proxy again.")
        }
        Flaw::NoListener => advice(
            "Start that server. If it is not meant to be on this host, take the address away, with any NOTRACK rule for it.",
        ),
        Flaw::NoProxy(_) => {
            advice("Start the proxy. If it is gone for good, remove its TPROXY rule.")
        }
        Flaw::FewPorts(..) => advice("Widen the rule's range of ports, or leave it out."),
        Flaw::OverLimit => advice(
            "Raise the limit, or keep it to visitors. If the drops are old, zero the rule's counter.",
        ),
        Flaw::StaleSnat(_) => advice(
            "If the host's address has changed, correct the rule, or use a masquerade, which follows the address.",
        ),
        Flaw::StaleDnat(by) if kube_proxy::owns(by) => kube_proxy::restart(),
        Flaw::StaleDnat(by) if owners::publisher(by.table, by.chain).is_some() => advice(
            "The rule has outlived its container. Delete it, and recreate the container that should have the port.",
        ),
        Flaw::StaleDnat(by) | Flaw::Diverted(by) => remove_rule(judge, requirement, by),
        Flaw::NoMasquerade if kind == NetworkKind::Docker => docker::restore_masquerade(
            judge.node,
            requirement.family,
            &requirement.network.patterns[0],
        ),
        Flaw::NoDnat if kind == NetworkKind::Docker => docker::restart(),
        Flaw::NoDnat | Flaw::NoMasquerade if kind == NetworkKind::Podman => podman::reload(),
        Flaw::NoDnat if requirement.goal == Goal::Published => advice(
            "Recreate the pod that has this hostPort, which makes the CNI plugins write their rules again.",
        ),
        Flaw::NoDnat => kube_proxy::restart(),
        Flaw::NoRoute => {
            advice("Restart the network plugin on this node, which writes its routes again.")
        }
        Flaw::NoMasquerade => advice(
            "Restart the network plugin on this node. If it masquerades each pod by a rule of its own, recreate the pod.",
        ),
    }
}

fn for_risk(cause: Cause) -> &'static str {
    match cause {
        Cause::Arp => {
            "See `ip neighbour`, `ip route show table all`, and the link's ARP settings. No chain may drop ARP, nor for IPv6 ICMPv6."
        }
        Cause::Chance => "That rule drops a share of the packets. Remove it, where it is set up.",
        Cause::LocalTable => "Put the rule back, with `ip rule add priority 0 lookup local`.",
        Cause::LostSocket => {
            "If the proxy gets no connections, have it use REDIRECT, or turn bridge netfilter off where nothing needs it."
        }
        _ => "Remove the chain that is left over, or give the two different priorities.",
    }
}

pub fn remove_rule(judge: &Judge, requirement: &Requirement, place: Place) -> Fix {
    let rule = judge.walker.printer(place, requirement.family).line();
    Fix::new().note(format!("Remove or narrow this rule, where it is set up: {rule}"))
}
