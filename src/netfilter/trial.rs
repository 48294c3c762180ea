//! Whether the kernel takes filter and nat rules, with extensions, in a backend.
//!
//! A module that is not loaded may be built in, loadable or missing, and only asking for it tells.
//! So a trial loads what the real binary would load next.

use nix::errno::Errno;

use super::legacy::has_ipv6;
use super::nft::client::answer;
use super::{Legacy, Listing, Modules, Nft, Probed, Rules};
use crate::model::{Family, Lack, Table};

pub fn legacy(listing: &Listing, modules: &Modules) -> Probed<Option<Lack>> {
    let lack = legacy_family(listing, modules, Family::Ip)?;
    if lack.is_some() || !has_ipv6()? {
        return Ok(lack);
    }
    let lack = legacy_family(listing, modules, Family::Ip6)?;
    // A caller that may not open IPv6 sockets has no use for IPv6 rules.
    Ok(lack.filter(|&lack| lack != Lack::Socket).map(|lack| Lack::Ipv6(lack.name())))
}

fn legacy_family(listing: &Listing, modules: &Modules, family: Family) -> Probed<Option<Lack>> {
    let [core, nat, filter] = match family {
        Family::Ip => ["ip_tables", "iptable_nat", "iptable_filter"],
        Family::Ip6 => ["ip6_tables", "ip6table_nat", "ip6table_filter"],
    };
    // The kernel never loads ip_tables on demand. iptables-legacy runs modprobe for it.
    let is_loaded = listing.supports(family);
    if !is_loaded && !modules.can_load(core)? {
        return Ok(Some(Lack::Core(core)));
    }
    // nat goes first, so that a kernel without it is left with no empty filter table.
    for (name, module) in [("nat", nat), ("filter", filter)] {
        let table = Table::new(family, name);
        let asked = match listing {
            Listing::Unlisted => Legacy::open_unlisted()?,
            _ if modules.is_loaded(module)? => continue,
            _ if is_loaded => Legacy::open(&[table])?,
            _ if modules.can_load(module)? => continue,
            _ => return Ok(Some(Lack::Part(module))),
        };
        if !asked.tables().contains(&table) {
            let lack = if asked.is_forbidden(family) { Lack::Socket } else { Lack::Part(module) };
            return Ok(Some(lack));
        }
    }
    Ok(None)
}

pub fn nft(nft: &Nft, modules: &Modules) -> Probed<Option<Lack>> {
    if !nft.exists()? {
        return Ok(Some(Lack::Core("nf_tables")));
    }
    if !modules.is_loaded("nft_compat")? && !has_compat(nft)? {
        return Ok(Some(Lack::Part("nft_compat")));
    }
    let families = if has_ipv6()? { &Family::BOTH[..] } else { &[Family::Ip] };
    // Where a queue forbids the trial, nat chains are assumed: nearly every kernel has them.
    if modules.is_loaded("nft_chain_nat")? || nft.has_nat_chains(families)? != Some(false) {
        return Ok(None);
    }
    let works_for_ipv4 = families.len() > 1 && nft.has_nat_chains(&[Family::Ip])? == Some(true);
    Ok(Some(if works_for_ipv4 { Lack::Ipv6("nft_chain_nat") } else { Lack::Part("nft_chain_nat") }))
}

/// Whether the kernel has `nft_compat`, through which iptables-nft uses extensions.
fn has_compat(nft: &Nft) -> Probed<bool> {
    // Nearly every ruleset uses this match.
    match nft.client().extension(Family::Ip, "tcp", false)? {
        Err(Errno::EINVAL) => Ok(false),
        // nft_compat itself has answered that the match is missing.
        Err(Errno::ENOENT) => Ok(true),
        reply => answer(reply).map(|()| true),
    }
}
