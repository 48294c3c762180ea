//! The text of a cache file: one line, `<boot> <file name> <words>`.
//!
//! Text that does not parse is ignored. A release that changes what the words mean must use new
//! file names, because other releases may share the directory.

use crate::model::Confidence::{Guess, Inferred, Observed};
use crate::model::{Backend, Basis, Claim, Confidence, Signs};

pub fn frame(boot: &str, name: &str, words: &str) -> String {
    [boot, " ", name, " ", words, "\n"].concat()
}

/// The boot and the words of a whole line that was written under this name.
pub fn unframe<'a>(bytes: &'a [u8], name: &str) -> Option<(&'a str, &'a str)> {
    let (boot, rest) = std::str::from_utf8(bytes).ok()?.strip_suffix('\n')?.split_once(' ')?;
    Some((boot, rest.strip_prefix(name)?.strip_prefix(' ')?))
}

/// For example, `legacy observed kubelet agreed=true kubelet=1 daemon=false`.
pub fn encode(Claim { backend, basis, agreed, leftovers, confidence }: Claim) -> String {
    let Signs { kubelet, daemon } = leftovers;
    let confidence = confidence.name();
    let basis = basis.name();
    format!("{backend} {confidence} {basis} agreed={agreed} kubelet={kubelet} daemon={daemon}")
}

pub fn decode(words: &str) -> Option<Claim> {
    let mut words = words.split(' ');
    let backend = Backend::named(words.next()?)?;
    let confidence = confidence_named(words.next()?)?;
    let basis = words.next()?;
    let bases = [Basis::Guess, Basis::Link, Basis::Rules, Basis::Kubelet];
    let basis = bases.into_iter().find(|known| known.name() == basis)?;
    let mut field = |name: &str| words.next()?.strip_prefix(name);
    let agreed = field("agreed=")?.parse().ok()?;
    let kubelet = field("kubelet=")?.parse().ok()?;
    let daemon = field("daemon=")?.parse().ok()?;
    Some(Claim { backend, basis, agreed, leftovers: Signs { kubelet, daemon }, confidence })
}

fn confidence_named(name: &str) -> Option<Confidence> {
    [Guess, Inferred, Observed].into_iter().find(|known| known.name() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Option<Claim> {
        decode(unframe(bytes, "namespace-7")?.1)
    }

    #[test]
    fn a_whole_line_reads_back_and_no_part_of_one_does() {
        for (backend, basis, confidence, agreed, kubelet, daemon) in [
            (Backend::Legacy, Basis::Kubelet, Observed, true, 4, false),
            (Backend::Nft, Basis::Rules, Inferred, false, 0, true),
            (Backend::Legacy, Basis::Link, Guess, true, 1, true),
            (Backend::Nft, Basis::Guess, Guess, false, 0, false),
        ] {
            let claim =
                Claim { backend, basis, agreed, leftovers: Signs { kubelet, daemon }, confidence };
            let line = frame("boot", "namespace-7", &encode(claim)).into_bytes();
            assert_eq!(read(&line), Some(claim));
            assert!((0..line.len()).all(|length| read(&line[..length]).is_none()));
        }
    }

    #[test]
    fn another_namespaces_line_is_ignored() {
        let words = "nft guess guess agreed=false kubelet=0 daemon=false";
        assert!(read(frame("boot", "namespace-7", words).as_bytes()).is_some());
        assert_eq!(read(frame("boot", "namespace-77", words).as_bytes()), None);
    }
}
