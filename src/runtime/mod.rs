//! The runtime wrapper, and the configuration that makes a container engine call it.

pub mod record;
