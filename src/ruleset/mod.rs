//! Rules, sets, routes and links as plain types, and how iptables and nft write them. Nothing here
//! does I/O.

mod deferred;
mod field;
mod interface;
pub mod link_names;
mod place;
mod printer;
mod routes;
mod rules;
mod sets;
mod span;
mod statement;
mod test;
mod topology;

pub use {deferred::*, field::*, interface::*, place::*, printer::*, routes::*, rules::*};
pub use {sets::*, span::*, statement::*, test::*, topology::*};
