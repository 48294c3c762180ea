//! `trace`'s arguments and output.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

use clap::Args;

use super::Error;
use super::capture::Subject;
use crate::capture::{Machine, ReadError};
use crate::exec::Locator;
use crate::proxy::Settings;
use crate::trace::{self, Endpoint, ListedRule, Party, Query, RateFates, TraceReport};
use crate::walk::{IPIP, Leg, TCP, UDP, Verdict};

const UNKNOWN: u8 = 3;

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
    /// The user whose socket on this host has the connection, for `owner` matches and routing rules
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(..i64::from(u32::MAX)))]
    uid: Option<u32>,
    #[command(flatten)]
    pub subject: Subject,
    /// The client's address, which may be this host's, or a container's or pod's name. With a port,
    /// conntrack's entry for it counts
    #[arg(value_parser = party_and_port)]
    source: (Party, Option<u16>),
    /// The address and port that the client asks for, as 10.96.0.1:443, [fd00::1]:443 or default/db:5432
    #[arg(value_name = "DESTINATION:PORT", value_parser = destination)]
    destination: (Party, u16),
}

fn destination(text: &str) -> Result<(Party, u16), String> {
    match party_and_port(text)? {
        (party, Some(port)) => Ok((party, port)),
        (Party::Address(IpAddr::V6(_)), None) => {
            Err("it needs a port, after an address in brackets, as in [fd00::1]:443".into())
        }
        (_, None) => Err(format!("it needs a port, as in {}:443", text.trim())),
    }
}

fn party_and_port(text: &str) -> Result<(Party, Option<u16>), String> {
    let text = text.trim();
    let is_more =
        |(before, _): (&str, &str)| before.contains(':') || before.parse::<IpAddr>().is_ok();
    if text.split_once('/').is_some_and(is_more) {
        let without = "without a prefix length, a scheme or a protocol";
        return Err(format!("give one address, {without}; --udp selects UDP"));
    }
    let has_port = |(party, _): &(&str, &str)| party.ends_with(']') || !party.contains(':');
    let (before_port, port) = text.rsplit_once(':').filter(has_port).unzip();
    let parse = |port: &str| {
        let number = port.parse().ok().filter(|&number| number > 0);
        number.ok_or_else(|| format!("{port:?} is not a port from 1 to 65535"))
    };
    Ok((party(before_port.unwrap_or(text))?, port.map(parse).transpose()?))
}

fn party(text: &str) -> Result<Party, String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let Ok(address) = bare.parse().map(|address: IpAddr| address.to_canonical()) else {
        let is_name =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
                && text.bytes().any(|byte| byte.is_ascii_alphabetic());
        return match is_name {
            true => Ok(Party::Name(text.into())),
            false => {
                Err(format!("{bare:?} is not an IP address, nor a container's or a service's name"))
            }
        };
    };
    let is_for_one_link = match address {
        IpAddr::V4(address) => address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if address.is_unspecified() || address.is_multicast() || is_for_one_link {
        return Err(format!("{address} is not a unicast address that can be routed"));
    }
    Ok(Party::Address(address))
}

impl Trace {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<u8, Error> {
        let protocol = match (self.udp, self.ipip) {
            (true, _) => UDP,
            (_, true) => IPIP,
            _ => TCP,
        };
        let query = Query {
            protocol,
            client: &self.source.0,
            client_port: self.source.1,
            server: &self.destination.0,
            port: self.destination.1,
            input: self.interface.as_ref().map(|name| name.as_bytes()),
            uid: self.uid,
        };
        let follow = |machine: &Machine| trace::trace(machine, &query);
        let trace = match self.subject.ask(settings, locator, follow)? {
            Err(trace::Error::Read(lack @ ReadError::NotCaptured(_))) => {
                return self.cannot_tell(lack.to_string());
            }
            trace => trace?,
        };
        if self.json { super::print_json(&trace) } else { super::print(&text(&trace)) }?;
        Ok(match trace.fate.verdict {
            Verdict::Accept => 0,
            Verdict::Drop => 1,
            Verdict::Unknown => UNKNOWN,
        })
    }

    /// For a capture that lacks a read which every walk needs, as an earlier release's may.
    fn cannot_tell(&self, reason: String) -> Result<u8, Error> {
        let fate = trace::Fate { verdict: Verdict::Unknown, reason };
        if self.json { super::print_json(&fate) } else { super::print(&format!("{fate}\n")) }?;
        Ok(UNKNOWN)
    }
}

fn text(trace: &TraceReport) -> String {
    let mut unnamed = trace.names.clone();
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
            let note = step.note.as_ref().filter(|note| **note != trace.fate.reason);
            for line in rule.into_iter().chain(note.map(|note| with_names(note, &mut unnamed))) {
                text += &format!("  {:<12} {line}\n", step.hook.as_deref().unwrap_or(""));
            }
        }
    }
    if !trace.endpoints.is_empty() {
        text += "endpoints\n";
    }
    for Endpoint { address, fate } in &trace.endpoints {
        let name = trace.names.get(&address.ip()).map(|name| format!(" ({name})"));
        text += &format!("  {address}{}  {fate}\n", name.unwrap_or_default());
    }
    if let Some(RateFates { under, over }) = &trace.rate {
        text += &format!("under the rate\n  {under}\nover the rate\n  {over}\n");
    }
    trace.notes.iter().for_each(|note| text += &format!("{note}\n"));
    text + &format!("{}\n", trace.fate)
}

/// Puts each of the names in `left` beside the first mention of its address, and takes it out.
fn with_names(line: &str, left: &mut BTreeMap<IpAddr, String>) -> String {
    let with_name = |word: &str| {
        let name = word.parse().ok().and_then(|end: SocketAddr| left.remove(&end.ip()));
        name.map_or(word.into(), |name| format!("{word} ({name})"))
    };
    Vec::from_iter(line.split(' ').map(with_name)).join(" ")
}
