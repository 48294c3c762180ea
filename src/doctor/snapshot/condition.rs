//! What a rule asks of a packet.

/// A run of values of one field, both ends included.
///
/// A value is the field's bytes at the top of a `u128`. So an address range and an interface
/// pattern such as `cali+` are the same thing: all the values that begin with certain bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub first: u128,
    pub last: u128,
}

fn number(bytes: &[u8]) -> u128 {
    let mut padded = [0; 16];
    padded.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    u128::from_be_bytes(padded)
}

impl Span {
    pub const ALL: Self = Self { first: 0, last: u128::MAX };

    /// The values that begin with the first `bits` of `bytes`.
    pub fn prefix(bytes: &[u8], bits: u32) -> Self {
        let free = u128::MAX.checked_shr(bits).unwrap_or(0);
        Self { first: number(bytes) & !free, last: number(bytes) | free }
    }

    /// The values that begin with `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::prefix(bytes, 8 * bytes.len() as u32)
    }

    /// One interface's name.
    pub fn name(name: &[u8]) -> Self {
        Self::prefix(name, 128)
    }

    /// The values that give `bytes` under `mask`. `None` if they do not form one run.
    pub fn masked(bytes: &[u8], mask: &[u8]) -> Option<Self> {
        let (bits, mask) = (number(mask).leading_ones(), number(mask));
        (bits == mask.count_ones() && number(bytes) & !mask == 0).then(|| Self::prefix(bytes, bits))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// As an interface in iptables' notation, where a final `+` is a wildcard.
    pub fn to_pattern(self) -> Vec<u8> {
        let mut name = crate::model::bytes::until_nul(&self.first.to_be_bytes()).to_vec();
        if self.last.to_be_bytes().get(name.len()).is_some_and(|&next| next != 0) {
            name.push(b'+');
        }
        name
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Input,
    Output,
    InputIndex,
    OutputIndex,
    Source,
    Destination,
    /// The kernel's `NFPROTO_*` number.
    Family,
    Protocol,
}

/// Connection states, with the bits that nftables gives them.
pub mod state {
    pub const ESTABLISHED: u32 = 1 << 1;
    pub const NEW: u32 = 1 << 3;
    pub const UNTRACKED: u32 = 1 << 6;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    /// The field lies in one of the spans.
    Within(Field, Box<[Span]>),
    /// The connection is in one of these states.
    State(u32),
    Mark {
        mask: u32,
        value: u32,
    },
    /// The connection's destination has been translated.
    Dnat,
    /// Anything else, such as a port, an ipset or a rate.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub test: Test,
    pub is_negated: bool,
}

impl Condition {
    pub const UNKNOWN: Self = Self { test: Test::Unknown, is_negated: false };

    pub fn within(field: Field, span: Option<Span>, is_negated: bool) -> Self {
        span.map_or(Self::UNKNOWN, |span| Self {
            test: Test::Within(field, [span].into()),
            is_negated,
        })
    }

    pub fn field(&self) -> Option<Field> {
        match self.test {
            Test::Within(field, _) => Some(field),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_prefix_mask_makes_a_span() {
        let network = Span::masked(&[10, 1, 0, 0], &[255, 254, 0, 0]);
        assert_eq!(network, None, "a bit outside the mask can never match");
        assert_eq!(Span::masked(&[10, 0, 0, 1], &[255, 0, 0, 255]), None);
        assert_eq!(Span::masked(&[10, 2], &[255, 254]), Some(Span::prefix(&[10, 3, 9, 9], 15)));
        assert_eq!(Span::masked(&[0; 4], &[0; 4]), Some(Span::ALL));
    }

    #[test]
    fn a_name_without_its_nul_is_a_wildcard() {
        assert_eq!(Span::of(b"cali").to_pattern(), b"cali+");
        assert_eq!(Span::of(b"cni0\0").to_pattern(), b"cni0");
        assert_eq!(Span::name(b"fifteen-letters").to_pattern(), b"fifteen-letters");
    }
}
