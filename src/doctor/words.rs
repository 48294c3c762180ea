//! Text for summaries and comments.

use std::fmt::Display;

use crate::model::Family;
use crate::model::text::printable;

/// Escapes the control characters in a text, so that it cannot end a line or drive a terminal.
pub fn one_line(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match character.is_control() {
            true => line.extend(character.escape_debug()),
            false => line.push(character),
        }
    }
    line
}

/// Such as "1 pod" or "2 pods".
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn version(family: Family) -> &'static str {
    if family == Family::Ip { "IPv4" } else { "IPv6" }
}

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
