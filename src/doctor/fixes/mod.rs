//! The fixes that findings print. A program's own remedies are in `owners`.

pub mod accept_rule;
mod fix;
mod flaws;
pub mod remedy;
pub mod shell;
pub mod strays;

pub use fix::Fix;
