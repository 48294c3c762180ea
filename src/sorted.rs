//! Ordering short lists.
//!
//! The standard sorts, which `BTreeSet::from_iter` calls too, add some 7 kB to the binary for each
//! type that they sort, and the binary has a size limit.

/// The distinct items, in order.
pub fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut sorted = Vec::new();
    for item in items {
        if let Err(place) = sorted.binary_search(&item) {
            sorted.insert(place, item);
        }
    }
    sorted
}
