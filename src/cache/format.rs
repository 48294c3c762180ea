//! The text of a cache file: one line, `<boot> <file name> <words>`.
//!
//! Text that does not parse is ignored. A release that changes what the words mean must use new
//! file names, because other releases may share the directory.

use crate::model::backend::Backend;
use crate::model::claim::Confidence::{Guess, Inferred, Observed};
use crate::model::claim::{Claim, Source};

pub fn frame(boot: &str, name: &str, words: &str) -> String {
    [boot, " ", name, " ", words, "\n"].concat()
}

/// The boot and the words of a whole line that was written under this name.
pub fn unframe<'a>(bytes: &'a [u8], name: &str) -> Option<(&'a str, &'a str)> {
    let (boot, rest) = std::str::from_utf8(bytes).ok()?.strip_suffix('\n')?.split_once(' ')?;
    Some((boot, rest.strip_prefix(name)?.strip_prefix(' ')?))
}

pub fn encode(Claim { backend, source, confidence }: Claim) -> String {
    let source = match source {
        Source::Kubelet => "kubelet".into(),
        Source::Rules { seen } => format!("rules {seen}"),
        Source::Unsearched => "unsearched".into(),
        Source::Guess => "guess".into(),
    };
    [backend.name(), confidence.name(), &source].join(" ")
}

pub fn decode(words: &str) -> Option<Claim> {
    let (backend, rest) = words.split_once(' ')?;
    let (confidence, source) = rest.split_once(' ')?;
    let source = match source {
        "kubelet" => Source::Kubelet,
        "unsearched" => Source::Unsearched,
        "guess" => Source::Guess,
        _ => Source::Rules { seen: source.strip_prefix("rules ")?.parse().ok()? },
    };
    let confidence =
        [Guess, Inferred, Observed].into_iter().find(|known| known.name() == confidence)?;
    Some(Claim { backend: backend_named(backend)?, source, confidence })
}

/// Reads the `netns-*` files of releases that kept neither a confidence nor a time.
pub fn decode_old(words: &str) -> Option<Claim> {
    let (source, backend) = match words.split_once(' ')? {
        ("kubelet", backend) => (Source::Kubelet, backend),
        ("rules", backend) => (Source::Rules { seen: 0 }, backend),
        _ => return None,
    };
    Some(Claim { backend: backend_named(backend)?, source, confidence: Inferred })
}

fn backend_named(name: &str) -> Option<Backend> {
    Backend::BOTH.into_iter().find(|backend| backend.name() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Option<Claim> {
        decode(unframe(bytes, "claim-7")?.1)
    }

    #[test]
    fn a_whole_line_reads_back_and_no_part_of_one_does() {
        for (backend, source, confidence) in [
            (Backend::Legacy, Source::Kubelet, Observed),
            (Backend::Nft, Source::Rules { seen: 42 }, Inferred),
            (Backend::Legacy, Source::Unsearched, Inferred),
            (Backend::Nft, Source::Guess, Guess),
        ] {
            let claim = Claim { backend, source, confidence };
            let line = frame("boot", "claim-7", &encode(claim)).into_bytes();
            assert_eq!(read(&line), Some(claim));
            assert!((0..line.len()).all(|length| read(&line[..length]).is_none()));
        }
    }

    #[test]
    fn another_namespaces_line_is_ignored() {
        assert_eq!(read(frame("boot", "claim-77", "nft guess guess").as_bytes()), None);
    }
}
