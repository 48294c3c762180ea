//! Noticing a flush, or a change of backend, from one poll to the next.

mod events;
mod hook;
mod poller;
mod vitals;

pub use {events::*, hook::*, poller::*, vitals::*};
