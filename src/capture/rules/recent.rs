//! Reading a list of the `recent` match.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use libc::c_ulong;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::capture::{Captured, Key, Machine, direct};
use crate::ruleset::{Element, MapData, Set};
use crate::walk::recent_key;

/// The kernel starts `jiffies` so long before its lower half wraps around.
const WRAP_AFTER: Duration = Duration::from_secs(300);

/// An address, and the age of each of its hits in seconds.
type Entry = (IpAddr, Vec<Option<u32>>);

pub fn read(machine: &Machine, name: &[u8]) -> Captured<Set> {
    machine.require_visitors()?;
    let entries: Vec<Entry> = machine.fact(Key::about("recent-list", name), |_| {
        let list =
            direct::contents(&Path::new("/proc/self/net/xt_recent").join(OsStr::from_bytes(name)))?;
        let clock = Jiffies::now();
        Ok(String::from_utf8_lossy(&list)
            .lines()
            .filter_map(|line| parse(line, clock.as_ref()))
            .collect())
    })?;
    let element = |(address, ages): Entry| {
        let key = recent_key(address);
        let data = Some(MapData::Ages(ages.into()));
        Element { first: key.clone().into(), last: key.into(), data, is_excluded: false }
    };
    Ok(Set {
        name: name.into(),
        elements: entries.into_iter().map(element).collect(),
        ..Set::default()
    })
}

/// A line such as `src=192.0.2.2 ttl: 64 last_seen: 4295 oldest_pkt: 2 4290, 4295`.
fn parse(line: &str, clock: Option<&Jiffies>) -> Option<Entry> {
    let (address, rest) = line.strip_prefix("src=")?.split_once(' ')?;
    let stamps = rest.split_once("oldest_pkt: ")?.1.split(' ').skip(1);
    let age = |stamp: &str| clock?.age(stamp.trim_end_matches(',').parse().ok()?);
    Some((address.parse().ok()?, stamps.map(age).collect()))
}

/// The kernel's count of ticks, in which the list gives its times.
struct Jiffies {
    now: u64,
    per_second: u64,
}

impl Jiffies {
    /// The coarse monotonic clock advances with them. `None` in a time namespace, which shifts it.
    fn now() -> Option<Self> {
        let offsets = direct::read("/proc/self/timens_offsets").ok()?.unwrap_or_default();
        if offsets.iter().any(|byte| (b'1'..=b'9').contains(byte)) {
            return None;
        }
        let duration = |time: Timespec| Duration::try_from(time).ok();
        let tick = duration(clock_getres(ClockId::MonotonicCoarse))?.as_nanos();
        let ticks = |time: Duration| time.as_nanos().checked_div(tick).map(|count| count as u64);
        let start = u64::from((ticks(WRAP_AFTER)? as u32).wrapping_neg());
        let uptime = duration(clock_gettime(ClockId::MonotonicCoarse))?;
        Some(Self { now: start + ticks(uptime)?, per_second: ticks(Duration::from_secs(1))? })
    }

    /// In seconds. `None` for a time that is well ahead, which shows that the count is wrong.
    fn age(&self, stamp: u64) -> Option<u32> {
        let ticks = (self.now as c_ulong).wrapping_sub(stamp as c_ulong) as libc::c_long;
        let seconds = ticks.checked_div(self.per_second as libc::c_long)?;
        u32::try_from(seconds).ok()
    }
}
