//! Noticing a flush, or a change of backend, from one poll to the next.

mod command;
mod events;
mod poller;
mod vitals;

pub use {command::*, events::*, poller::*, vitals::*};
