//! Setting up and reading the kernel's rules with the real binaries.

use std::fmt;

use super::{run, sh};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Legacy,
    Nft,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Legacy { "legacy" } else { "nft" })
    }
}

impl Backend {
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Nft];

    pub fn other(self) -> Self {
        if self == Self::Legacy { Self::Nft } else { Self::Legacy }
    }

    /// Where `install` keeps the real binary.
    pub fn kept(self) -> String {
        self.binary() + ".before-shim"
    }

    pub fn binary(self) -> String {
        format!("/usr/sbin/xtables-{self}-multi")
    }

    /// How `iptables --version` ends.
    pub fn label(self) -> &'static str {
        if self == Self::Legacy { "(legacy)\n" } else { "(nf_tables)\n" }
    }

    /// Runs a command such as `ip6tables -S`, bypassing the shim.
    pub fn real(self, command: &str) -> String {
        run(&format!("{} {command}", self.binary()))
    }

    pub fn hint(self) {
        self.real("iptables -t mangle -N KUBE-IPTABLES-HINT");
    }

    /// All four of a current kubelet's chains.
    pub fn kubelet(self) {
        for family in ["ip", "ip6"] {
            self.restore(family, "mangle", ":KUBE-IPTABLES-HINT -\n:KUBE-KUBELET-CANARY -\n");
        }
    }

    /// Rules that belong to no known program.
    pub fn rules(self, count: usize) {
        self.rules_in("ip", "filter", count);
    }

    pub fn rules_in(self, family: &str, table: &str, count: usize) {
        let rules: String =
            (0..count).map(|mark| format!("-A STRAY -m mark --mark {mark} -j RETURN\n")).collect();
        self.restore(family, table, &format!(":STRAY -\n{rules}"));
    }

    /// Adds lines to a table, in batches that fit a user namespace's socket buffers.
    pub fn restore(self, family: &str, table: &str, lines: &str) {
        let lines: Vec<_> = lines.lines().collect();
        for batch in lines.chunks(200) {
            sh(&format!("{} {family}tables-restore --noflush", self.binary()))
                .write_stdin(format!("*{table}\n{}\nCOMMIT\n", batch.join("\n")))
                .assert()
                .success();
        }
    }

    /// What a firewall reload does.
    pub fn flush(self) {
        for family in ["ip", "ip6"] {
            for table in self
                .real(&format!("{family}tables-save"))
                .lines()
                .filter_map(|line| line.strip_prefix('*'))
            {
                self.real(&format!("{family}tables -t {table} -F"));
                self.real(&format!("{family}tables -t {table} -X"));
            }
        }
    }

    /// Both families' rules and chains, without comments or counters.
    pub fn saved(self) -> String {
        let text = self.real("iptables-save") + &self.real("ip6tables-save");
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.split(" [").next().unwrap().to_owned() + "\n").collect()
    }

    pub fn rule_count(self) -> usize {
        self.saved().lines().filter(|line| line.starts_with("-A ")).count()
    }
}

/// Everything that the kernel holds, read without registering a table.
pub fn kernel_state() -> String {
    Backend::Legacy.saved() + &run("nft --stateless list ruleset")
}

/// A Debian host's files under ./host, with its iptables set to `backend`.
pub fn host_root(backend: Backend) -> &'static str {
    run(&format!(
        "mkdir -p host/usr/sbin host/etc/alternatives && cp {} host/usr/sbin/
         ln -sfn xtables-{backend}-multi host/usr/sbin/iptables-{backend}
         ln -sfn /usr/sbin/iptables-{backend} host/etc/alternatives/iptables
         ln -sfn /etc/alternatives/iptables host/usr/sbin/iptables",
        backend.binary()
    ));
    "IPTABLES_SHIM_HOST_ROOT=/run/work/host"
}
