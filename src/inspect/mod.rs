//! What only the subcommands read: whole rules, interfaces, and signs of a container.

pub(crate) mod container;
pub mod interfaces;
pub mod legacy;
pub mod nft;
pub mod ruleset;

use crate::backend::Backend;
use crate::error::Probed;
use crate::host::Host;
use crate::probe::legacy::Legacy;
use crate::probe::nft::client::ChainHead;
use crate::probe::nft::{FIREWALLD, Nft, wire};
use crate::sorted;
use crate::tables::Table;
use ruleset::{Chain, Ruleset};

/// Reads every rule of a backend's iptables tables.
pub(crate) fn ruleset_of(host: &Host, backend: Backend) -> Probed<Ruleset> {
    let chains = |table: Table| match backend {
        Backend::Legacy => legacy_chains(host.legacy()?, table),
        Backend::Nft => nft_chains(host.nft()?, table.family.number(), table.name.as_bytes()),
    };
    let tables = sorted::distinct(host.rules(backend)?.tables());
    tables.into_iter().map(|table| Ok((table, chains(table)?))).collect()
}

/// The chains of firewalld's native table.
pub(crate) fn firewalld_chains(nft: &Nft) -> Probed<Vec<Chain>> {
    if nft.has_firewalld() { nft_chains(nft, wire::INET_FAMILY, FIREWALLD) } else { Ok(Vec::new()) }
}

fn legacy_chains(tables: &Legacy, table: Table) -> Probed<Vec<Chain>> {
    let Some(snapshot) = tables.snapshot(table)? else { return Ok(Vec::new()) };
    legacy::chains(table.family, &snapshot.shape, snapshot.blob())
}

fn nft_chains(tables: &Nft, family: u8, table: &[u8]) -> Probed<Vec<Chain>> {
    let client = tables.client();
    let with_rules = |head: ChainHead| {
        let rules = client.fold_rules(&head, |rules: &mut Vec<_>, body| {
            rules.push(nft::parse(body)?);
            Ok(())
        })?;
        let ChainHead { name, kind, hook, policy_is_drop, .. } = head;
        Ok(Chain { name, kind, hook, policy_is_drop, rules })
    };
    let heads = || client.chains(family, |name| name == table);
    client.read_consistent(|| heads()?.into_iter().map(with_rules).collect())
}
