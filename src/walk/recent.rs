//! The `recent` match, judged by its list and by the hits that the connection itself adds.

use std::net::IpAddr;

use super::matches::{Evaluated, NoValue};
use super::{Packet, Run};
use crate::ruleset::{MapData, Recent, RecentAction, from_address, to_address};

/// By how many seconds the age of a hit may be off.
const CLOCK_MARGIN: u32 = 2;

/// A hit that one of the connection's packets has added to a list.
#[derive(Clone, PartialEq)]
pub struct Hit {
    list: Box<[u8]>,
    address: IpAddr,
}

impl Hit {
    fn of(recent: &Recent, packet: &Packet) -> Self {
        let address = from_address(packet.address(recent.end)) & recent.mask;
        Self { list: recent.list.clone(), address: to_address(packet.family(), address) }
    }
}

/// An address as a key in a list, which holds both families.
pub fn recent_key(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

impl Run<'_, '_> {
    pub fn is_recent(&self, recent: &Recent, packet: &Packet) -> Evaluated<bool> {
        if packet.updated.contains(&recent.list) {
            return Err(NoValue::Unknown);
        }
        let hit = Hit::of(recent, packet);
        let needed = recent.hit_count.max(1) as usize;
        let own = packet.hits.iter().filter(|own| **own == hit).count();
        if own >= needed {
            return Ok(true);
        }
        let ages = self.listed_ages(&hit)?;
        let counts = |age: &&Option<u32>| {
            recent.seconds == 0
                || age.is_some_and(|age| age.saturating_add(CLOCK_MARGIN) < recent.seconds)
        };
        let may_count = |age: &&Option<u32>| {
            counts(age) || age.is_none_or(|age| age.saturating_sub(CLOCK_MARGIN) <= recent.seconds)
        };
        if own + ages.iter().filter(may_count).count() < needed {
            Ok(false)
        } else if own + ages.iter().filter(counts).count() >= needed && !recent.compares_ttl {
            Ok(true)
        } else {
            Err(NoValue::Unknown)
        }
    }

    pub fn remember(&self, recent: &Recent, packet: &mut Packet) {
        let hit = Hit::of(recent, packet);
        let is_unlisted = || {
            !packet.hits.contains(&hit) && self.listed_ages(&hit).is_ok_and(|ages| ages.is_empty())
        };
        match recent.action {
            RecentAction::Update if is_unlisted() => {}
            RecentAction::Set | RecentAction::Update => packet.hits.push(hit),
            RecentAction::Remove => packet.updated.push(hit.list),
            RecentAction::Check => {}
        }
    }

    fn listed_ages(&self, hit: &Hit) -> Evaluated<Box<[Option<u32>]>> {
        let list = self.walker.deferred.recent_list(&hit.list).map_err(|_| NoValue::Unknown)?;
        Ok(
            match list
                .find(&[recent_key(hit.address)], &self.set_work)
                .and_then(|element| element.data.as_ref())
            {
                Some(MapData::Ages(ages)) => ages.clone(),
                _ => Box::default(),
            },
        )
    }
}
