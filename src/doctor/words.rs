//! Lists and counts for summaries.

/// The first few names, as text.
pub fn list<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> String {
    some_of(names.into_iter().map(crate::model::text::printable).collect())
}

pub fn some_of(mut names: Vec<String>) -> String {
    const SHOWN: usize = 4;
    match names.split_off(SHOWN.min(names.len())).len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
