//! Chains of the bridge and netdev families, and ingress chains. They see a packet on devices, such as a
//! bond's, that the walker does not follow. So one of them ends a walk only if it is sure to see the
//! packet, and drops it whatever the devices are. If it may drop or change it, the verdict is unknown.

use super::{Branch, Cause, Packet, Run, Stop, Verdict, Walk};
use crate::ruleset::hook::{FORWARD, INGRESS, INPUT, OUTPUT, POSTROUTING, PREROUTING};
use crate::ruleset::{End, Interface, Place, Side};

/// The hooks of the netdev family. Those of the bridge family have the numbers of IP's.
const NETDEV_HOOKS: [u32; 2] = [0, 1];

impl<'a> Run<'_, 'a> {
    /// For a packet that comes in by `link`, or leaves by it.
    pub fn pass_below_ip(
        &mut self,
        branch: &mut Branch,
        link: &'a Interface,
        side: Side,
    ) -> Result<(), Stop> {
        for &base in &self.walker.bases {
            if !self.may_see(base, &branch.packet, link, side) {
                continue;
            }
            let forms = self.forms(base, &branch.packet, link);
            let count = forms.len();
            let mut stopped = Vec::from_iter(
                forms.into_iter().filter_map(|form| self.obstacle(base, form, link)),
            );
            let is_certain =
                stopped.len() == count && stopped.iter().all(|walk| walk.verdict == Verdict::Drop);
            let Some(walk) = stopped.pop() else { continue };
            if is_certain && self.is_sure_to_see(base, &branch.packet, link, side) {
                for step in walk.steps.into_iter().filter(|step| step.place.is_some()) {
                    self.depth = step.depth;
                    self.record(branch, step.place, step.note);
                }
                self.depth = 0;
                return Err(Stop::drop(walk.cause, walk.reason));
            }
            let doubt =
                format!("{} may stop it, and its devices are not modelled", base.chain_name());
            let mut copy = branch.clone();
            self.assume(&mut copy, None, Cause::NotModelled, doubt.clone());
            self.end(copy, Stop::unknown(doubt));
        }
        Ok(())
    }

    /// The walk through one base chain, unless the packet is sure to pass it unchanged.
    fn obstacle(
        &mut self,
        base: Place<'a>,
        packet: Packet,
        link: &'a Interface,
    ) -> Option<Walk<'a>> {
        let mut trial = Run::new(self.walker, self.choices);
        trial.below_ip = Some(link);
        trial.leg = self.leg;
        let passed = trial.base_chain(base, vec![Branch::new(packet.clone())]);
        let is_unchanged = passed.iter().all(|after| after.packet == packet);
        let walk = trial.accept(passed);
        self.work += walk.work;
        (walk.verdict != Verdict::Accept || !is_unchanged).then_some(walk)
    }

    /// br_netfilter translates among a bridge's own chains, so those may see the packet before or after.
    fn forms(&self, base: Place, packet: &Packet, link: &Interface) -> Vec<Packet> {
        let mut forms = vec![packet.clone()];
        if !is_of_bridges(base) || !self.walker.filters(link, packet.family()) {
            return forms;
        }
        match (base.chain.hook, packet.switched_from) {
            (Some(PREROUTING), _) if base.chain.priority < 0 => {}
            (Some(PREROUTING | INPUT), _) => forms.extend(self.after_prerouting(packet)),
            (_, Some(sender)) => {
                let mut as_sent = packet.clone();
                as_sent.ends[End::Source as usize].set_ip(sender);
                forms.push(as_sent);
            }
            (_, None) => {}
        }
        forms
    }

    fn may_see(&self, base: Place, packet: &Packet, link: &Interface, side: Side) -> bool {
        let hook = base.chain.hook;
        if is_of_bridges(base) {
            let is_switched = packet.switched_from.is_some();
            return link.is_bridge()
                && match hook {
                    Some(FORWARD) => side == Side::Out && is_switched,
                    Some(OUTPUT) => side == Side::Out && !is_switched,
                    Some(POSTROUTING) => side == Side::Out,
                    _ => side == Side::In,
                };
        }
        let is_on_side = match base.table.family.into() {
            libc::NFPROTO_NETDEV => hook == Some(NETDEV_HOOKS[side as usize]),
            _ => hook == Some(INGRESS) && side == Side::In && base.table.sees(packet.family()),
        };
        let topology = self.walker.topology;
        let devices = &base.chain.devices;
        // A VLAN, a tunnel or the like has a device under it that is not its port.
        let may_be_its = |one: &Interface| {
            devices.contains(&one.name)
                || !matches!(&one.kind[..], b"" | b"veth" | b"tun" | b"bridge")
        };
        is_on_side
            && (topology.ports(link).chain([link]).any(may_be_its)
                || devices.iter().any(|name| topology.named(name).is_none()))
    }

    /// Of a chain that may see the packet, whether it does.
    fn is_sure_to_see(&self, base: Place, packet: &Packet, link: &Interface, side: Side) -> bool {
        // This host sends or receives it, and does not only pass it between two ports.
        let is_own = || match side {
            Side::In if link.is_bridge() => {
                !self.walker.is_on_link(link, packet) && !self.is_translated(packet)
            }
            Side::In => !self.walker.is_on_link(link, packet),
            Side::Out => packet.switched_from.is_none() && packet.input != packet.output,
        };
        if is_of_bridges(base) {
            return base.chain.hook != Some(INPUT) || is_own();
        }
        let is_on = |device: &Interface| base.chain.devices.contains(&device.name);
        let far_end = packet.address([End::Source, End::Destination][side as usize]);
        let port = self.port_of(far_end).filter(|port| port.master == Some(link.index));
        port.is_some_and(is_on) || is_on(link) && is_own()
    }
}

fn is_of_bridges(base: Place) -> bool {
    i32::from(base.table.family) == libc::NFPROTO_BRIDGE
}
