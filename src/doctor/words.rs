//! Lists for summaries.

use std::fmt::Display;

use crate::model::text::printable;

/// The first few names, as text.
pub fn list<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> String {
    some_of(names.into_iter().map(printable))
}

pub fn some_of(names: impl IntoIterator<Item: Display>) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(4).map(|name| name.to_string())).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
