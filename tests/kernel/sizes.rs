//! The size of a table changes neither a decision nor a claim.

use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Size {
    Small,
    /// In legacy, over 1 MiB: more than the shim copies of a table before it copies all of it.
    Large,
}

impl Size {
    /// Rules for a built-in chain, which legacy keeps in front of every marker chain. Its rules are made
    /// long and not many, so that nft can take as many in one batch, even in a user namespace.
    pub fn padding(self, backend: Backend) -> String {
        let count = match self {
            Self::Small => 1,
            Self::Large => 130,
        };
        let comments = if backend == Legacy { 30 } else { 1 };
        format!("-A OUTPUT{}\n", " -m comment --comment x".repeat(comments)).repeat(count)
    }

    fn pad_legacy(self, table: &str) {
        Legacy.restore("ip", table, &self.padding(Legacy));
    }
}

/// Runs a history with each size, from empty backends and an empty cache. Both must leave the same claim.
fn with_each_size(history: fn(Size)) {
    let [small, large] = [Size::Small, Size::Large].map(|size| {
        println!("with {size:?} tables");
        Backend::BOTH.into_iter().for_each(Backend::flush);
        forget();
        history(size);
        claim()
    });
    assert_eq!(small, large);
}

fn claim() -> String {
    run("cut -d ' ' -f 3- /run/iptables-shim/namespace-*")
}

#[test]
fn calls_follow_docker_from_an_emptied_nft() {
    sandbox(|| {
        with_each_size(|size| {
            Nft.real("iptables -N DOCKER");
            size.pad_legacy("filter");
            decides(Nft, "host-daemon");
            Nft.flush();
            decides(Nft, "remembered");
            Legacy.real("iptables -N DOCKER");
            decides(Legacy, "host-daemon");
        });
    });
}

#[test]
fn a_leftover_daemon_that_went_is_new_when_it_comes_back() {
    sandbox(|| {
        with_each_size(|size| {
            Nft.kubelet();
            size.pad_legacy("filter");
            for action in ["-N", "-X"] {
                Legacy.real(&format!("iptables {action} DOCKER"));
                reaches("iptables", Nft);
            }
            Nft.flush();
            // The table has the size that it had at the last call.
            Legacy.real("iptables -N OTHER");
            reaches("iptables", Nft);
            Legacy.real("iptables -E OTHER DOCKER");
            reaches("iptables", Legacy);
        });
    });
}

#[test]
fn a_claim_records_kubelets_chains_whether_they_come_before_it_or_after() {
    sandbox(|| {
        with_each_size(|size| {
            size.pad_legacy("mangle");
            reaches("iptables", Legacy);
            Legacy.kubelet();
            reaches("iptables", Legacy);
            let renewed = claim();
            forget();
            reaches("iptables", Legacy);
            assert_eq!(claim(), renewed);
            assert!(renewed.starts_with("legacy observed kubelet "), "{renewed}");
        });
    });
}

#[test]
fn a_daemon_moves_calls_off_a_node_that_has_been_emptied() {
    sandbox(|| {
        with_each_size(|size| {
            Nft.kubelet();
            for table in ["filter", "mangle"] {
                size.pad_legacy(table);
            }
            reaches("iptables", Nft);
            Legacy.real("iptables -N DOCKER");
            reaches("iptables", Nft);
            Nft.flush();
            reaches("iptables", Legacy);
        });
    });
}

#[test]
fn dockers_dns_chain_is_seen_among_many_nat_rules() {
    sandbox(|| {
        Legacy.real("iptables -t nat -N DOCKER_OUTPUT");
        Legacy.rules_in("ip", "nat", 600);
        Nft.rules(700);
        decides(Legacy, "host-daemon");
    });
}
