//! Whether a caller could add filter and nat rules, with extensions, to a backend.
//!
//! A module that is not loaded may be built in, loadable or missing, and only asking for it tells.
//! So a trial loads what the real binary would load next.

use super::Rules;
use super::legacy::{Legacy, Listing};
use super::modules::Modules;
use super::nft::Nft;
use crate::model::tables::{Family, Lack, Table};
use crate::netfilter::Probed;
use crate::os::privilege;

pub fn legacy(listing: &Listing, modules: &Modules) -> Probed<Option<Lack>> {
    // The kernel never loads ip_tables on demand. iptables-legacy runs modprobe for it.
    let is_loaded = listing.is_supported();
    if !is_loaded && !modules.can_load("ip_tables")? {
        return Ok(Some(Lack::Core("ip_tables")));
    }
    if !privilege::has(privilege::NET_RAW) {
        return Ok(Some(Lack::NetRaw));
    }
    // nat goes first, so that a kernel without it is left with no empty filter table.
    for (name, module) in [("nat", "iptable_nat"), ("filter", "iptable_filter")] {
        let table = Table::new(Family::Ip, name);
        let is_there = match listing {
            Listing::Unlisted => Legacy::open_unlisted()?.tables().contains(&table),
            _ if modules.is_loaded(module)? => true,
            _ if is_loaded => Legacy::open(&[table])?.tables().contains(&table),
            _ => modules.can_load(module)?,
        };
        if !is_there {
            return Ok(Some(Lack::Part(module)));
        }
    }
    Ok(None)
}

pub fn nft(nft: &Nft, modules: &Modules) -> Probed<Option<Lack>> {
    Ok(if !nft.exists()? {
        Some(Lack::Core("nf_tables"))
    } else if !modules.is_loaded("nft_compat")? && !nft.client().has_compat()? {
        Some(Lack::Part("nft_compat"))
    } else if !modules.is_loaded("nft_chain_nat")? && !nft.client().has_nat_chains(Family::Ip)? {
        Some(Lack::Part("nft_chain_nat"))
    } else {
        None
    })
}
