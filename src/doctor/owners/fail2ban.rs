//! fail2ban. Each jail has a chain of bans, which it enters from INPUT unless it is told otherwise.

use super::Owner;

pub const OWNER: Owner = Owner { chains: &["f2b-"], ..Owner::named("fail2ban") };
