//! The runtime wrapper, in front of the real crun.

mod agrees;
mod bundle;
mod left_alone;
mod safety;
