//! The outer packets of a tunnel on a connection's way.

use super::{Beyond, overrule};
use crate::ruleset::link_names;
use crate::walk::{Leg, Verdict, Walk, WalkStep};

/// How many far ends are followed, of a tunnel that does not show which one a connection takes.
const MOST_FAR_ENDS: usize = 16;

impl<'a> Beyond<'_, 'a> {
    /// A connection through a tunnel dies with the tunnel's outer packets, in either direction.
    pub(super) fn follow_tunnel(&mut self, walk: &mut Walk<'a>) {
        let Some(&(tunnel, ends)) = walk.crossed.iter().find(|(link, _)| link.is_tunnel()) else {
            return;
        };
        let own = ends.iter().find_map(|end| self.walker.far_end(tunnel, end.ip()));
        let far_ends = own.map_or_else(|| tunnel.all_far_ends(), |far| vec![far]);
        if far_ends.len() > MOST_FAR_ENDS {
            let limit = format!("more than the limit of {MOST_FAR_ENDS} far ends");
            let reason = format!("no rule stops it, but {tunnel} may take it to {limit}");
            return overrule(walk, Verdict::Unknown, reason);
        }
        // The kernel sends them, and no user.
        let mut walker = self.walker.clone();
        walker.uid = None;
        for &far in &far_ends {
            let Some(packets) = walker.outer_packets(tunnel, far) else { continue };
            let follow = || packets.map(|packet| walker.walk(&packet));
            self.tunnels.entry((tunnel.index, far)).or_insert_with(follow);
        }
        let both = Vec::from_iter(
            far_ends.iter().filter_map(|&far| self.tunnels.get(&(tunnel.index, far))),
        );
        if both.is_empty() && tunnel.tunnel_port.is_some() && link_names::is_overlay(tunnel) {
            let reason =
                format!("no rule stops it, but {tunnel} shows no far end; see `bridge fdb`");
            return overrule(walk, Verdict::Unknown, reason);
        } else if both.is_empty() {
            return self.note(format!("{tunnel} is a tunnel, whose own packets are not followed."));
        }
        for direction in [0, 1] {
            let walks = Vec::from_iter(both.iter().map(|both| &both[direction]));
            walk.crossed.extend(walks.iter().flat_map(|outer| &outer.crossed));
            let Some(outer) = walks.iter().find(|outer| outer.verdict != Verdict::Accept) else {
                continue;
            };
            // Of several far ends, it is not known which one the connection takes.
            let is_certain = walks.iter().all(|other| other.verdict == outer.verdict);
            let verdict = if is_certain { outer.verdict } else { Verdict::Unknown };
            let to = if is_certain { "" } else { ", for some of its far ends" };
            walk.steps.retain(|step| step.leg == Leg::Request);
            walk.steps.extend(
                outer.steps.iter().map(|step| WalkStep { leg: Leg::Tunnel, ..step.clone() }),
            );
            return overrule(
                walk,
                verdict,
                format!("{}, on the outer packets of {tunnel}{to}", outer.reason),
            );
        }
    }
}
