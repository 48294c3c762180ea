//! The tables of nf_tables: iptables' own, and the native ones beside them.

mod expression;
mod rule;
pub mod sets;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;

use nix::sys::socket::SockProtocol;

use super::ruleset::{Chain, Copies, TableRules};
use crate::model::backend::Backend;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::nft::client::{ChainHead, Client};
use crate::netfilter::nft::wire;
use crate::netfilter::nft::wire::TableMessage;
use crate::netfilter::{ProbeError, Probed};
pub use rule::{Context, parse};

const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_DORMANT: u32 = 1;

/// The table of kube-proxy's nftables mode. It is listed without its chains, which can be very many
/// and act only on connections to services.
pub const KUBE_PROXY: &str = "kube-proxy";

/// Every table. nf_tables must be active, or this would load it.
pub(crate) fn read(client: &Client) -> Probed<Vec<TableRules>> {
    // Sets are read in the middle of a dump of rules, so they need a socket of their own.
    let netlink = RefCell::new(Netlink::new(SockProtocol::NetlinkNetFilter));
    client.read_consistent(|| {
        let mut tables = list(&mut netlink.borrow_mut())?;
        let (mut heads, mut families) = (Vec::new(), Vec::new());
        for table in &mut tables {
            // The kernel lists chains by family, not by table.
            if !families.contains(&table.family) {
                families.push(table.family);
                heads.extend(client.chains(table.family, |name| name != KUBE_PROXY.as_bytes())?);
            }
            let is_own =
                |head: &&ChainHead| head.family == table.family && head.table == table.name;
            let own: Vec<_> = heads.iter().filter(is_own).collect();
            table.chains = chains(client, &netlink, &own)?;
        }
        Ok(tables)
    })
}

fn list(netlink: &mut Netlink) -> Probed<Vec<TableRules>> {
    let request = wire::about_family(wire::ANY_FAMILY);
    let reply = netlink.dump(wire::GET_TABLE, &request, |all: &mut Vec<_>, body| {
        let TableMessage { family, name, .. } = TableMessage::parse(body)?;
        let flags = wire::split(body)?.1.be32(NFTA_TABLE_FLAGS)?.unwrap_or(0);
        all.push(TableRules {
            backend: Backend::Nft,
            family,
            name: name.into(),
            is_dormant: flags & NFT_TABLE_F_DORMANT != 0,
            chains: Vec::new(),
        });
        Ok(ControlFlow::Continue(()))
    })?;
    reply.map_err(|errno| ProbeError::failed("asking nf_tables", errno))
}

/// The chains of one table, with their rules.
fn chains(client: &Client, netlink: &RefCell<Netlink>, heads: &[&ChainHead]) -> Probed<Vec<Chain>> {
    let indexes: HashMap<&[u8], usize> = heads.iter().map(|head| &*head.name).zip(0..).collect();
    let mut chains = Vec::with_capacity(heads.len());
    for head in heads {
        let context = Context {
            chain: &|name| indexes.get(name).copied(),
            set: &|name| sets::read(&mut netlink.borrow_mut(), head.family, &head.table, name),
        };
        let (mut rules, copies) =
            client.fold_rules(head, |(rules, copies): &mut (Vec<_>, Copies), body| {
                copies.add(parse(body, &context, rules)?);
                Ok(())
            })?;
        rules.shrink_to_fit();
        chains.push(Chain {
            name: head.name.clone(),
            kind: head.kind,
            hook: head.hook,
            policy_is_drop: head.policy_is_drop,
            rules,
            most_copies: copies.most(),
        });
    }
    Ok(chains)
}
