//! `trace`'s arguments and output.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

use clap::Args;

use super::Error;
use super::capture::Subject;
use crate::capture::Machine;
use crate::exec::Locator;
use crate::proxy::Settings;
use crate::trace::{self, ListedRule};
use crate::walk::{CLIENT_PORT, IPIP, Leg, TCP, UDP, Verdict};

#[derive(Args)]
pub struct Trace {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Follow UDP instead of TCP
    #[arg(short, long)]
    udp: bool,
    /// Follow an IP-in-IP tunnel's packet instead of TCP. The port is ignored
    #[arg(long, conflicts_with = "udp")]
    ipip: bool,
    /// The interface that it comes in by [default: the one that leads to SOURCE]
    #[arg(short, long, value_name = "NAME")]
    interface: Option<OsString>,
    #[command(flatten)]
    subject: Subject,
    /// The client's address, with a port if that matters. It may be one of this host's
    #[arg(value_parser = source)]
    source: SocketAddr,
    /// The address and port that the client asks for, as 10.96.0.1:443 or [fd00::1]:443
    #[arg(value_name = "DESTINATION:PORT", value_parser = destination)]
    destination: SocketAddr,
}

fn source(text: &str) -> Result<SocketAddr, String> {
    let (address, port) = address_and_port(text)?;
    Ok(SocketAddr::new(address, port.unwrap_or(CLIENT_PORT)))
}

fn destination(text: &str) -> Result<SocketAddr, String> {
    match address_and_port(text)? {
        (address, Some(port)) => Ok(SocketAddr::new(address, port)),
        (IpAddr::V4(address), None) => Err(format!("it needs a port, as in {address}:443")),
        (IpAddr::V6(_), None) => {
            Err("it needs a port, after an address in brackets, as in [fd00::1]:443".into())
        }
    }
}

fn address_and_port(text: &str) -> Result<(IpAddr, Option<u16>), String> {
    let text = text.trim();
    if text.contains('/') {
        let without = "without a prefix length, a scheme or a protocol";
        return Err(format!("give one address, {without}; --udp selects UDP"));
    }
    let has_port = |(address, _): &(&str, &str)| address.ends_with(']') || !address.contains(':');
    let (address, port) = text.rsplit_once(':').filter(has_port).unzip();
    let address = address.unwrap_or(text);
    let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
    let Ok(address) = bare.parse().map(|address: IpAddr| address.to_canonical()) else {
        return Err(format!("{bare:?} is not an IP address, and names are not looked up"));
    };
    let is_for_one_link = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if address.is_unspecified() || address.is_multicast() || is_for_one_link {
        return Err(format!("{address} is not a unicast address that can be routed"));
    }
    let parse = |port: &str| {
        let number = port.parse().ok().filter(|&number| number > 0);
        number.ok_or_else(|| format!("{port:?} is not a port from 1 to 65535"))
    };
    Ok((address, port.map(parse).transpose()?))
}

impl Trace {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<u8, Error> {
        let ends = [self.source, self.destination];
        if self.source.is_ipv4() != self.destination.is_ipv4() {
            return Err(Error::MixedFamilies(ends.map(|end| end.ip())));
        }
        let protocol = match (self.udp, self.ipip) {
            (true, _) => UDP,
            (_, true) => IPIP,
            _ => TCP,
        };
        let input = self.interface.as_ref().map(|name| name.as_bytes());
        let follow = |machine: &Machine| trace::trace(machine, protocol, ends, input);
        let trace = self.subject.ask(settings, locator, follow)??;
        if self.json { super::print_json(&trace) } else { super::print(&text(&trace)) }?;
        Ok(match trace.verdict {
            Verdict::Accept => 0,
            Verdict::Drop => 1,
            Verdict::Unknown => 3,
        })
    }
}

fn text(trace: &trace::TraceReport) -> String {
    let mut text = String::new();
    for steps in trace.steps.chunk_by(|one, other| one.packet == other.packet) {
        text += match steps[0].packet {
            Leg::Request => "request\n",
            Leg::Reply => "reply\n",
            Leg::Established => "later packets\n",
            Leg::Tunnel => "the tunnel's own packets\n",
        };
        for step in steps {
            let rule =
                step.place.as_ref().map(|ListedRule { backend, table, chain, rule, .. }| {
                    // iptables' own syntax names the chain.
                    let chain =
                        if rule.starts_with('-') { String::new() } else { format!(" {chain}") };
                    format!("{backend} {table}{chain}: {rule}")
                });
            // The verdict's line repeats the last note.
            for line in rule.iter().chain(&step.note).filter(|line| **line != trace.reason) {
                text += &format!("  {:<12} {line}\n", step.hook.as_deref().unwrap_or(""));
            }
        }
    }
    let verdict = match trace.verdict {
        Verdict::Accept => "accept",
        Verdict::Drop => "drop",
        Verdict::Unknown => "unknown",
    };
    trace.notes.iter().for_each(|note| text += &format!("{note}\n"));
    text + &format!("{verdict}: {}\n", trace.reason)
}
