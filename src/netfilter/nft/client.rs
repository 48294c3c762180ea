//! The requests that the shim makes of nf_tables. None of them commits a change.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

use nix::errno::Errno;
use nix::sys::socket::SockProtocol;

use super::wire::{self, ChainHead, TableHead};
use crate::model::{Family, Table, text};
use crate::netfilter::netlink::{Netlink, Reply};
use crate::netfilter::{ProbeError, Probed};

/// The kernel takes time in the square of a chain's length to list its rules.
const LONGEST_READABLE_CHAIN: u64 = 200_000;

/// How often to read rules that keep changing. The last reading is then used as it is.
const CONSISTENT_READ_TRIES: usize = 5;

pub struct Client(RefCell<Netlink>);

/// Takes any error number from the kernel for a failed probe.
pub fn answer<T>(reply: Reply<T>) -> Probed<T> {
    reply.map_err(|errno| ProbeError::failed("asking nf_tables", errno))
}

/// As `answer`, for a dump of a table or a chain that may have been deleted since it was listed.
fn answer_or_empty<T: Default>(reply: Reply<T>) -> Probed<T> {
    if matches!(reply, Err(Errno::ENOENT)) { Ok(T::default()) } else { answer(reply) }
}

impl Client {
    pub(super) fn new() -> Self {
        Self(RefCell::new(Netlink::new(SockProtocol::NetlinkNetFilter)))
    }

    /// Every table. While the rules keep changing, a table may come twice.
    ///
    /// The reply is EINVAL if the kernel has no nf_tables, and EPROTONOSUPPORT if it has no nfnetlink.
    /// Ask once: for each such reply, the kernel runs modprobe.
    pub fn tables(&self) -> Probed<Reply<Vec<TableHead>>> {
        let request = wire::about_family(wire::ANY_FAMILY);
        let mut netlink = self.0.borrow_mut();
        let parse = |body: &[u8]| TableHead::parse(body).map(Some);
        // Not `read_consistent`, whose extra requests every call would pay for.
        for _ in 1..CONSISTENT_READ_TRIES {
            let tables = netlink.collect(wire::GET_TABLE, &request, parse)?;
            if !netlink.was_interrupted {
                return Ok(tables);
            }
        }
        netlink.collect(wire::GET_TABLE, &request, parse)
    }

    /// The number of the last commit.
    pub fn generation(&self) -> Probed<u32> {
        let request = wire::about_family(wire::ANY_FAMILY);
        wire::generation(&answer(self.0.borrow_mut().get(wire::GET_GENERATION, &request)?)?)
    }

    /// Repeats `read` until no transaction has overlapped it.
    ///
    /// A chain's uses include a transaction that has yet to commit, and nothing in a reply says
    /// so: while `iptables-restore` replaces a table, that table looks empty. This also covers
    /// dumps that a commit interrupts.
    pub fn read_consistent<T>(&self, mut read: impl FnMut() -> Probed<T>) -> Probed<T> {
        let mut generation = self.generation()?;
        for _ in 1..CONSISTENT_READ_TRIES {
            self.wait_for_commit(generation);
            let result = read()?;
            self.wait_for_commit(generation);
            let before = std::mem::replace(&mut generation, self.generation()?);
            if generation == before {
                return Ok(result);
            }
        }
        self.wait_for_commit(generation);
        read()
    }

    /// Begins an empty batch for a generation far from this one. The kernel takes its commit lock
    /// to compare the two, and then refuses. Kernels before 4.11 do not answer, so the reply is ignored.
    fn wait_for_commit(&self, generation: u32) {
        _ = self.0.borrow_mut().get(wire::BEGIN_BATCH, &wire::batch_for(generation ^ (1 << 31)));
    }

    /// Whether a chain exists and passes `test`. The kernel finds it in a hash table, so the cost does
    /// not depend on the rules.
    pub fn chain_passes(
        &self,
        table: Table,
        chain: &str,
        test: impl Fn(&ChainHead) -> bool,
    ) -> Probed<bool> {
        let family = table.family.number();
        let request = wire::about_chain(family, table.name.as_bytes(), chain.as_bytes());
        match self.0.borrow_mut().get(wire::GET_CHAIN, &request)? {
            Err(Errno::ENOENT) => Ok(false),
            reply => Ok(test(&ChainHead::parse(&answer(reply)?)?)),
        }
    }

    /// Asks `nft_compat` for a match or a target, which loads both. EINVAL if there is no `nft_compat`.
    pub fn extension(&self, family: Family, name: &str, is_target: bool) -> Probed<Reply<()>> {
        let request = wire::about_extension(family, name, is_target);
        Ok(self.0.borrow_mut().get(wire::GET_EXTENSION, &request)?.map(drop))
    }

    /// Whether the kernel accepts a nat chain in each family, which loads `nft_chain_nat`. The batch
    /// has no end, so the kernel answers and then undoes it. That takes some 10 ms, and drops the
    /// packets that wait in an NFQUEUE.
    pub(super) fn try_nat_chains(&self, families: &[Family]) -> Probed<bool> {
        match self.0.borrow_mut().try_batch(&wire::unfinished_nat_batch(families))? {
            Err(Errno::ENOENT | Errno::EOPNOTSUPP) => Ok(false),
            reply => answer(reply).map(|()| true),
        }
    }

    /// Whether a table has a set or a map, named or not.
    pub fn has_sets(&self, family: u8, table: &str) -> Probed<bool> {
        let request = wire::about_sets_of(family, table.as_bytes());
        let sets = self.0.borrow_mut().collect(wire::GET_SET, &request, |_| Ok([()]))?;
        Ok(!answer_or_empty(sets)?.is_empty())
    }

    /// Whether any chain of the family passes `test`. Stops at the first that does.
    pub fn any_chain(&self, family: u8, mut test: impl FnMut(&ChainHead) -> bool) -> Probed<bool> {
        let request = wire::about_family(family);
        answer(self.0.borrow_mut().dump(wire::GET_CHAIN, &request, |found: &mut bool, body| {
            *found = test(&ChainHead::parse(body)?);
            Ok(if *found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?)
    }

    /// The family's chains in the tables that pass `wanted`, each once even if the dump repeats
    /// it. The kernel cannot filter by table.
    pub fn chains(&self, family: u8, wanted: impl Fn(&[u8]) -> bool) -> Probed<Vec<ChainHead>> {
        let mut netlink = self.0.borrow_mut();
        netlink.widen();
        // Not a hash set, which would abort the call if getrandom failed.
        let mut seen = BTreeSet::new();
        let request = wire::about_family(family);
        answer(netlink.collect(wire::GET_CHAIN, &request, |body| {
            let chain = ChainHead::parse(body)?;
            let key = || [&chain.table[..], &chain.name].join(&0);
            Ok((wanted(&chain.table) && seen.insert(key())).then_some(chain))
        })?)
    }

    /// Folds a chain's rule messages into a `T`. Rules are read a chain at a time because a dump of a whole
    /// table takes time in the square of the table's size.
    pub fn fold_rules<T: Default>(
        &self,
        chain: &ChainHead,
        mut add: impl FnMut(&mut T, &[u8]) -> Probed<()>,
    ) -> Probed<T> {
        if chain.uses == 0 {
            return Ok(T::default());
        }
        if chain.uses > LONGEST_READABLE_CHAIN {
            let what = format!("the nft chain {}", text::printable(&chain.name));
            let size = chain.uses;
            let limit = LONGEST_READABLE_CHAIN;
            return Err(ProbeError::too_large(what, size, limit, "rules and references"));
        }
        let request = wire::about_rules_of(chain.family, &chain.table, &chain.name);
        let add = |sum: &mut T, body: &[u8]| add(sum, body).map(ControlFlow::Continue);
        answer_or_empty(self.0.borrow_mut().dump(wire::GET_RULE, &request, add)?)
    }
}
