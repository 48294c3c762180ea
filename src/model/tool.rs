//! The commands that the shim stands in for.

use std::fmt;

use super::Backend;

/// A command that the shim stands in for, such as `ip6tables-save`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tool {
    program: &'static str,
    suffix: &'static str,
}

/// The tools that only `xtables-nft-multi` holds.
const NFT_ONLY: [Tool; 7] = [
    Tool { program: "iptables", suffix: "-translate" },
    Tool { program: "iptables", suffix: "-restore-translate" },
    Tool { program: "ip6tables", suffix: "-translate" },
    Tool { program: "ip6tables", suffix: "-restore-translate" },
    Tool { program: "arptables", suffix: "-translate" },
    Tool { program: "ebtables", suffix: "-translate" },
    Tool { program: "xtables", suffix: "-monitor" },
];

impl Tool {
    pub const IPTABLES: Self = Self { program: "iptables", suffix: "" };
    const XML: Self = Self { program: "iptables", suffix: "-xml" };

    /// The tools that read or write rules. `install` links their names.
    pub fn all() -> impl Iterator<Item = Self> {
        let family = |program| ["", "-save", "-restore"].map(|suffix| Self { program, suffix });
        ["iptables", "ip6tables", "arptables", "ebtables"].into_iter().flat_map(family)
    }

    /// The tool that one of the real binaries' names stands for, and the backend that the name
    /// demands, if it demands one.
    pub fn parse(name: &[u8]) -> Option<(Self, Option<Backend>)> {
        let name = std::str::from_utf8(name).ok()?;
        let is_named = |tool: &Self| name.strip_prefix(tool.program) == Some(tool.suffix);
        match Self::all().chain([Self::XML]).chain(NFT_ONLY).find(is_named) {
            Some(tool) => Some((tool, NFT_ONLY.contains(&tool).then_some(Backend::Nft))),
            None => Self::all().find_map(|tool| Some((tool, Some(tool.backend_in(name)?)))),
        }
    }

    /// The backend in a name of this tool's, such as `ip6tables-legacy-save`.
    pub(super) fn backend_in(self, name: &str) -> Option<Backend> {
        let middle = name.strip_prefix(self.program)?.strip_suffix(self.suffix)?;
        Backend::named(middle.strip_prefix('-')?)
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
            Backend::Nft if NFT_ONLY.contains(&self) => vec!["xtables-nft-multi".into()],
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
