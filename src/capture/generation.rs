//! Holding all that a diagnosis reads to one generation of the rules.
//!
//! nf_tables numbers its commits. The number is taken before the first read and compared after each
//! later one, so a chain or a set that is read late belongs to the same rules as the rest. A commit
//! after the last read changes nothing, and costs no second try. Legacy has no such number:
//! `rules::legacy` compares its tables instead.

use std::thread::sleep;
use std::time::Duration;

use super::netlink::Protocol;
use super::{Captured, Live, Machine, ReadError, Source};
use crate::exec::Locator;
use crate::netfilter::Rules;
use crate::netfilter::netlink::Netlink;
use crate::netfilter::nft::client::answer;
use crate::netfilter::nft::wire;
use crate::os::privilege;
use crate::proxy::Settings;

/// How often a diagnosis is begun before the rules count as unreadable.
const TRIES: u32 = 10;

/// How many commits in a row one try waits out before it begins to read.
const MOST_WAITS: u32 = 2;

/// The pause before a try grows by this, to let a burst of commits pass. A try ends at the first read
/// after a commit, so the next has nearly all the time until the following one.
const PAUSE_STEP: Duration = Duration::from_millis(15);

/// Runs `diagnose` until no change has come between its reads. If that never happens, it runs once more
/// with every read of the rules failing, so that it can say so.
pub fn on_one_generation<T>(
    source: &dyn Source,
    settings: &Settings,
    locator: &Locator,
    mut diagnose: impl FnMut(&Machine) -> T,
) -> T {
    for earlier_tries in 0..TRIES {
        if earlier_tries > 0 {
            sleep(PAUSE_STEP * (earlier_tries - 1));
        }
        let mut machine = Machine::new(source, settings, locator);
        if source.is_live() && privilege::may_see_rules() {
            machine.live.begin_generation();
        }
        let outcome = diagnose(&machine);
        if !machine.must_start_again.get() {
            return outcome;
        }
        source.start_again();
    }
    let mut machine = Machine::new(source, settings, locator);
    machine.has_given_up = true;
    diagnose(&machine)
}

impl Live<'_> {
    /// Takes the generation's number ahead of the shim's own decision, which must rest on it too.
    fn begin_generation(&mut self) {
        // A failure is kept, and each read of nf_tables reports it.
        _ = self.generation();
        self.host.refresh(true);
    }

    /// The number of the commit that the diagnosis is about. `None` if nf_tables is not active.
    pub fn generation(&self) -> Captured<Option<u32>> {
        let read = || {
            // Any request would load nf_tables.
            let is_active = self.host.nft()?.is_active();
            is_active.then(|| self.sockets.with(Protocol::Netfilter, finished_commit)).transpose()
        };
        self.generation.get_or_init(read).clone()
    }

    /// Fails if nf_tables has had a commit since the diagnosis began.
    pub fn require_same_nft(&self) -> Captured<()> {
        let Some(first) = self.generation()? else { return Ok(()) };
        let now = self.sockets.with(Protocol::Netfilter, last_commit)?;
        if now == first { Ok(()) } else { Err(ReadError::Changed) }
    }

    /// Fails if a legacy table or one of its built-in chains has changed in size since then.
    pub fn require_same_legacy_sizes(&self) -> Captured<()> {
        let legacy = self.host.legacy()?;
        for table in legacy.tables() {
            if legacy.shape_now(table)? != legacy.shape(table) {
                return Err(ReadError::Changed);
            }
        }
        Ok(())
    }
}

/// The kernel raises this number before any of a commit's rules or elements show.
fn last_commit(netlink: &mut Netlink) -> Captured<u32> {
    let reply = netlink.get(wire::GET_GENERATION, &wire::about_family(wire::ANY_FAMILY))?;
    Ok(wire::generation(&answer(reply)?)?)
}

/// The same once that commit has been applied in full, its policies included.
fn finished_commit(netlink: &mut Netlink) -> Captured<u32> {
    let mut last = last_commit(netlink)?;
    for _ in 0..MOST_WAITS {
        // The kernel takes its commit lock before it refuses a batch for a generation far from this
        // one. Kernels before 4.11 do not answer, so the reply is ignored.
        _ = netlink.get(wire::BEGIN_BATCH, &wire::batch_for(last ^ (1 << 31)));
        let now = last_commit(netlink)?;
        if now == last {
            return Ok(now);
        }
        last = now;
    }
    Err(ReadError::Changed)
}
