//! The proxies on this host that a connection is handed to.

use std::net::SocketAddr;

use super::{Beyond, Result, overrule};
use crate::capture::daemons::Daemons;
use crate::capture::docker::{self, PublishedPort};
use crate::capture::network::sockets;
use crate::ruleset::{Effect, End};
use crate::walk::{Connection, TCP, Verdict, Walk};

impl<'a> Beyond<'_, 'a> {
    /// Without a socket to hand a packet to, iptables' TPROXY drops it, and nft's rule does not match.
    pub(super) fn require_proxy(&mut self, walk: &mut Walk) -> Result<()> {
        let Some(proxy) = walk.proxy() else { return Ok(()) };
        let port = proxy.port_for(self.connection.destination.port());
        if self.listeners()?.iter().any(|listener| listener.port() == port) {
            self.note(format!("The socket on port {port} gets it only if it has IP_TRANSPARENT, which is not read."));
        } else {
            let verdict = if proxy.is_target { Verdict::Drop } else { Verdict::Unknown };
            overrule(
                walk,
                verdict,
                format!("TPROXY hands it to port {port}, where nothing listens"),
            );
        }
        Ok(())
    }

    /// A client asks for a port of its own accord, but a redirect is made for a program that should run.
    pub(super) fn require_redirects_server(&mut self, walk: &mut Walk) -> Result<()> {
        let redirect = walk.rule_with(Effect::Dnat).and_then(|place| place.rule?.1.redirect_port());
        let server = walk.server(self.connection.destination);
        if redirect.is_some() && !sockets::any_takes(&self.listeners()?, server) {
            overrule(
                walk,
                Verdict::Unknown,
                format!("it is redirected to {server}, where nothing listens now"),
            );
        }
        Ok(())
    }

    fn listeners(&self) -> Result<Vec<SocketAddr>> {
        Ok(match self.connection.protocol {
            TCP => sockets::listeners(self.machine)?,
            _ => sockets::udp_listeners(self.machine)?,
        })
    }

    /// What comes to a published port without a translation goes on by a connection of the host's own.
    pub(super) fn follow_dockers_proxy(&mut self, walk: &mut Walk<'a>) {
        let &Connection { protocol, destination, .. } = self.connection;
        let topology = self.walker.topology;
        if walk.translated[End::Destination as usize].is_some()
            || !topology.routing.is_local(destination.ip())
        {
            return;
        }
        let daemons = Daemons::new(self.machine);
        let ports = match docker::published_ports(self.machine, &daemons) {
            Ok(ports) => ports,
            Err(error) => {
                return self.note(format!("Docker's published ports were not read: {error}"));
            }
        };
        let serves = |port: &&PublishedPort| {
            let bound = port.on_host.ip();
            let is_wildcard = bound.is_unspecified() && bound.is_ipv4() == destination.is_ipv4();
            (port.protocol, port.on_host.port()) == (protocol, destination.port())
                && (is_wildcard || bound == destination.ip())
        };
        if ports.iter().any(|port| serves(&port)) && !daemons.docker_has_proxy() {
            let reason = "no rule translates this published port, and Docker runs no proxy";
            return overrule(walk, Verdict::Drop, reason.into());
        }
        let mut walker = self.walker.clone();
        walker.uid = Some(0);
        let onward = |&server| Some(walker.walk(&walker.dials(protocol, server)?));
        let servers = ports.iter().filter(serves).flat_map(|port| &port.in_container);
        let attached = servers.filter(|server| !topology.homes(server.ip()).is_empty());
        let walks = Vec::from_iter(attached.filter_map(onward));
        if let Some(dead) = walks.iter().find(|one| one.verdict != Verdict::Accept) {
            let is_certain = walks.iter().all(|other| other.verdict == dead.verdict);
            let verdict = if is_certain { dead.verdict } else { Verdict::Unknown };
            overrule(
                walk,
                verdict,
                format!("{}, on docker-proxy's way to the container", dead.reason),
            );
        }
    }
}
