//! Noticing a flush, or a change of backend, from one poll to the next.

pub mod events;
pub mod hook;
pub mod poller;
mod vitals;
