//! The rule-count step, which reads no more than it takes to know the winner.

use super::{Evidence, Remembered, more};
use crate::backend::Backend::{self, Legacy, Nft};
use crate::error::Probed;

/// A tied count of this many rules is worth not repeating.
const COSTLY: u64 = 500;

pub enum Count {
    More(Backend),
    Tie(Option<Remembered>),
}

pub fn compare(host: &impl Evidence) -> Probed<Count> {
    // Taken first, so that a change during the count makes it stale.
    let stamp = host.stamp()?;
    let nft = host.rule_bounds(Nft)?;
    if nft.least > host.rule_bounds(Legacy)?.most {
        return Ok(Count::More(Nft));
    }
    let legacy = host.count_rules(Legacy, nft.most)?;
    let winner = if legacy > nft.most {
        Some(Legacy)
    } else if legacy < nft.least {
        Some(Nft)
    } else {
        match more(legacy, host.count_rules(Nft, legacy)?) {
            None if legacy == 0 => more(host.user_chains(Legacy)?, host.user_chains(Nft)?),
            winner => winner,
        }
    };
    Ok(match winner {
        Some(backend) => Count::More(backend),
        None => Count::Tie((legacy >= COSTLY).then_some(Remembered::Tie(stamp))),
    })
}
