//! What this host has seen of the far end: a connection that it lets pass may still get no answer.

use super::Beyond;
use crate::capture::if_captured;
use crate::capture::network::attempts::{self, Attempt, Progress};
use crate::ruleset::End;
use crate::walk::Walk;

impl Beyond<'_, '_> {
    pub(super) fn silence(&mut self, walk: &Walk) -> Option<String> {
        self.absent_server(walk).or_else(|| self.unanswered_attempt(walk))
    }

    /// A container that has just started may have been asked for too early.
    fn absent_server(&self, walk: &Walk) -> Option<String> {
        let topology = self.walker.topology;
        let arrival = walk.packet.server.filter(|arrival| arrival.next_hop.is_none())?;
        let server = arrival.ends[End::Destination as usize].ip();
        let link = topology.interface(arrival.link.index)?;
        (link.silent_neighbours.contains(&server) && topology.homes(server).is_empty())
            .then(|| format!("no rule stops it, but {server} has not answered on {link}"))
    }

    /// Conntrack is only a witness, so the verdict stands where it cannot be read.
    fn unanswered_attempt(&mut self, walk: &Walk) -> Option<String> {
        let read = || if_captured(attempts::recent(self.machine)).map(Option::unwrap_or_default);
        let all = match self.attempts.get_or_init(read) {
            Ok(all) => all,
            Err(error) => {
                self.note(format!("Recent connections were not read: {error}"));
                return None;
            }
        };
        let client = self.connection.source.ip();
        let asked = self.connection.destination;
        let is_same = |one: &&Attempt| {
            (one.protocol, one.client.ip(), one.asked) == (self.connection.protocol, client, asked)
                && one.is_translated_as(walk)
        };
        let is_telling = |one: &&Attempt| one.progress != Progress::Waiting && !one.is_open;
        let latest = all.iter().filter(is_same).filter(is_telling).min_by_key(|one| one.idle)?;
        (latest.progress == Progress::Unanswered).then(|| {
            "no rule stops it, but a recent connection like it has left and got no answer".into()
        })
    }
}
