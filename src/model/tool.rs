//! The commands that the shim stands in for.

use std::fmt;

use super::backend::Backend;

/// A command that the shim stands in for, such as `ip6tables-save`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tool {
    program: &'static str,
    suffix: &'static str,
}

impl Tool {
    pub const IPTABLES: Self = Self { program: "iptables", suffix: "" };

    pub fn all() -> impl Iterator<Item = Self> {
        ["iptables", "ip6tables", "arptables", "ebtables"]
            .into_iter()
            .flat_map(|program| ["", "-save", "-restore"].map(|suffix| Self { program, suffix }))
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::all()
            .find(|tool| name.strip_prefix(tool.program.as_bytes()) == Some(tool.suffix.as_bytes()))
    }

    /// The program whose family it belongs to: `ip6tables` for `ip6tables-save`.
    pub fn program(self) -> &'static str {
        self.program
    }

    /// That program itself.
    pub fn base(self) -> Self {
        Self { suffix: "", ..self }
    }

    /// arptables and ebtables, whose legacy variants are separate packages that many systems lack.
    pub fn is_optional(self) -> bool {
        matches!(self.program, "arptables" | "ebtables")
    }

    /// The file names that its real binary may have, best first.
    pub fn real_names(self, backend: Backend) -> Vec<String> {
        let own = [self.program, "-", backend.name(), self.suffix].concat();
        match backend {
            Backend::Nft => vec!["xtables-nft-multi".into(), own],
            Backend::Legacy if self.is_optional() => vec![own],
            // iptables 1.6 had one backend, and called it xtables-multi.
            Backend::Legacy => vec!["xtables-legacy-multi".into(), own, "xtables-multi".into()],
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.program, self.suffix)
    }
}
