//! What a bridge's ports let through, apart from the rules.

use std::net::IpAddr;

use super::{Cause, Run, Stop};
use crate::ruleset::{Interface, PortState};

/// The ports of one bridge behind which an address may be.
struct Candidates<'a> {
    ports: Vec<&'a Interface>,
    /// The namespace on their other end is known to have it.
    is_certain: bool,
}

impl<'a> Run<'_, 'a> {
    fn candidates(&self, bridge: &Interface, address: IpAddr) -> Candidates<'a> {
        let all = self.walker.topology.interfaces.iter();
        let live = all.filter(|port| port.master == Some(bridge.index) && port.has_carrier);
        let mut ports =
            Vec::from_iter(live.clone().filter(|port| port.peer_addresses.contains(&address)));
        let is_certain = !ports.is_empty();
        if !is_certain {
            ports.extend(live.filter(|port| port.peer_addresses.is_empty()));
        }
        Candidates { ports, is_certain }
    }

    /// The one port of any bridge that is known to lead to an address.
    pub fn port_of(&self, address: IpAddr) -> Option<&'a Interface> {
        let all = self.walker.topology.interfaces.iter();
        let mut ports =
            all.filter(|port| port.master.is_some() && port.peer_addresses.contains(&address));
        ports.next().filter(|_| ports.next().is_none())
    }

    /// If `link` is a bridge, takes a packet through the port that leads to `neighbour`.
    pub fn pass_port(&self, link: &Interface, neighbour: IpAddr) -> Result<(), Stop> {
        if !link.is_bridge() {
            return Ok(());
        } else if link.filters_vlans {
            return Err(Stop::unknown(format!("{link} filters VLANs, which is not modelled")));
        }
        let Candidates { ports, .. } = self.candidates(link, neighbour);
        let is_closed = ports.iter().all(|one| one.port.state != PortState::Forwarding);
        for one in ports {
            if is_closed {
                let reason = format!("the port {one} of {link} is not forwarding");
                return Err(Stop::drop(Cause::BridgePort, reason));
            } else if one.port.state == PortState::Stopped {
                let doubt = format!("{neighbour} may be behind the port {one} of {link}");
                return Err(Stop::unknown(format!("{doubt}, which is not forwarding")));
            } else if let Some(setting) = one.port.unmodelled {
                let doubt = format!("the port {one} of {link} has {setting}");
                return Err(Stop::unknown(format!("{doubt}, which is not modelled")));
            }
        }
        Ok(())
    }

    /// What the bridge asks of a packet that it passes on itself, and that this host does not route.
    pub fn pass_between_ports(
        &self,
        bridge: &Interface,
        from: IpAddr,
        to: IpAddr,
    ) -> Result<(), Stop> {
        let sides = [from, to].map(|address| self.candidates(bridge, address));
        let is_certain = sides.iter().all(|side| side.is_certain);
        let own = sides[0].ports.first().filter(|_| from == to && is_certain);
        if let Some(own) = own.filter(|own| !own.port.is_hairpin) {
            let way = format!("it must go back out of {own}, its own port of {bridge}");
            let reason = format!("{way}, where hairpin mode is off");
            // A promiscuous bridge also hands this host a copy to route back, but newer kernels take
            // the copy's conntrack entry away, and with it the masquerade.
            return Err(match bridge.is_promiscuous {
                true => Stop::unknown(format!(
                    "{reason}; whether promiscuous mode does instead depends on the kernel"
                )),
                false => Stop::drop(Cause::Hairpin, reason),
            });
        }
        let isolated = sides.map(|side| side.ports.into_iter().find(|one| one.port.is_isolated));
        match isolated {
            [Some(input), Some(output)] if is_certain => {
                let reason =
                    format!("the ports {input} and {output} of {bridge} are both isolated");
                Err(Stop::drop(Cause::BridgePort, reason))
            }
            [Some(_), Some(_)] => {
                Err(Stop::unknown(format!("both ends may be behind isolated ports of {bridge}")))
            }
            _ => Ok(()),
        }
    }
}
