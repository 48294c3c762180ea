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
const NFT_ONLY: [(&str, &str); 7] = [
    ("iptables", "-translate"),
    ("iptables", "-restore-translate"),
    ("ip6tables", "-translate"),
    ("ip6tables", "-restore-translate"),
    ("arptables", "-translate"),
    ("ebtables", "-translate"),
    ("xtables", "-monitor"),
];

impl Tool {
    pub const IPTABLES: Self = Self { program: "iptables", suffix: "" };
    const XML: Self = Self { program: "iptables", suffix: "-xml" };

    /// The tools that read or write rules. `install` links their names.
    pub fn all() -> impl Iterator<Item = Self> {
        ["iptables", "ip6tables", "arptables", "ebtables"]
            .into_iter()
            .flat_map(|program| ["", "-save", "-restore"].map(|suffix| Self { program, suffix }))
    }

    /// The tool that one of the real binaries' names stands for, and the backend that the name
    /// demands, if it demands one.
    pub fn parse(name: &[u8]) -> Option<(Self, Option<Backend>)> {
        let is_named = |tool: &Self| {
            name.strip_prefix(tool.program.as_bytes()) == Some(tool.suffix.as_bytes())
        };
        if let Some(tool) = Self::all().chain([Self::XML]).find(is_named) {
            return Some((tool, None));
        }
        let mut nft_only = NFT_ONLY.into_iter().map(|(program, suffix)| Self { program, suffix });
        if let Some(tool) = nft_only.find(is_named) {
            return Some((tool, Some(Backend::Nft)));
        }
        Backend::BOTH.into_iter().find_map(|backend| {
            let tool = Self::all().find(|tool| tool.name_in(backend).as_bytes() == name)?;
            Some((tool, Some(backend)))
        })
    }

    /// Its name in one backend, such as `ip6tables-legacy-save`.
    fn name_in(self, backend: Backend) -> String {
        [self.program, "-", backend.name(), self.suffix].concat()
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
        let own = self.name_in(backend);
        match backend {
            Backend::Nft if NFT_ONLY.contains(&(self.program, self.suffix)) => {
                vec!["xtables-nft-multi".into()]
            }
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
