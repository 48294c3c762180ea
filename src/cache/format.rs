//! The text of a cache file: one line, `<boot ID> <file name> <words>`.
//!
//! The cache is a cache, so the format may change. Text that does not parse is ignored.

use crate::backend::Backend;
use crate::decide::Remembered;

pub fn frame(boot: &str, name: &str, words: &str) -> String {
    [boot, " ", name, " ", words, "\n"].concat()
}

/// The words of a whole line that was written in this boot under this name.
pub fn unframe<'a>(bytes: &'a [u8], boot: &str, name: &str) -> Option<&'a str> {
    let line = std::str::from_utf8(bytes).ok()?.strip_suffix('\n')?;
    line.strip_prefix(boot)?.strip_prefix(' ')?.strip_prefix(name)?.strip_prefix(' ')
}

pub fn encode(remembered: Remembered) -> String {
    match remembered {
        Remembered::Kubelet(backend) => ["kubelet ", backend.name()].concat(),
        Remembered::Rules(backend) => ["rules ", backend.name()].concat(),
        Remembered::Tie(stamp) => format!("tie {stamp}"),
    }
}

pub fn decode(words: &str) -> Option<Remembered> {
    let backend = |name| Backend::BOTH.into_iter().find(|backend| backend.name() == name);
    match words.split_once(' ')? {
        ("kubelet", name) => backend(name).map(Remembered::Kubelet),
        ("rules", name) => backend(name).map(Remembered::Rules),
        ("tie", stamp) => stamp.parse().ok().map(Remembered::Tie),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Option<Remembered> {
        decode(unframe(bytes, "boot", "net-7")?)
    }

    #[test]
    fn a_whole_line_reads_back_and_no_part_of_one_does() {
        let kinds = [
            Remembered::Kubelet(Backend::Legacy),
            Remembered::Rules(Backend::Nft),
            Remembered::Tie(42),
        ];
        for remembered in kinds {
            let line = frame("boot", "net-7", &encode(remembered)).into_bytes();
            assert_eq!(read(&line), Some(remembered));
            assert!((0..line.len()).all(|length| read(&line[..length]).is_none()));
        }
    }

    #[test]
    fn another_boot_or_namespace_is_ignored() {
        assert_eq!(read(frame("boot2", "net-7", "rules nft").as_bytes()), None);
        assert_eq!(read(frame("boot", "net-77", "rules nft").as_bytes()), None);
    }
}
