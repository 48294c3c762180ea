//! The connections of virtual machines and the like, which the FORWARD policy that some other program has set can
//! cut off.

use super::Planner;
use crate::capture::Captured;
use crate::ruleset::{Effect, Field, Rule};

impl Planner<'_, '_> {
    /// Their way out counts only on a bridge that the host masquerades. Others have a router of their own.
    pub(super) fn guests(&mut self) -> Captured<()> {
        self.plan.coverage.leave_out(format!("routing and NAT for {}", self.name));
        self.neighbours();
        let guest = self.members[0].address;
        let masquerades = |rule: &Rule| {
            rule.effect() == Effect::Snat
                && rule.asks(Field::Source).iter().any(|span| span.has(guest))
        };
        let tables = self.walker.tables.iter().filter(|table| table.sees(self.family));
        if tables.flat_map(|table| table.rules()).any(masquerades) {
            self.outside()?;
        }
        Ok(())
    }
}
