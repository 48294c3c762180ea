//! The fixes that findings print.

pub mod accept_rule;
pub mod remedy;
pub mod shell;
pub mod strays;
