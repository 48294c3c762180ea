//! One call under an iptables name, and the settings and evidence that the commands share with it.

mod call;
mod deciding;
mod error;
mod evidence;
mod host;
pub mod invocation;
mod settings;

pub use {call::run, error::Error, host::Host, settings::Settings};
