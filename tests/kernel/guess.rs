//! The guess for a namespace whose rules say nothing. `tests/vm` has the kernels with half a backend.

use serde_json::json;

use crate::support::*;

const WITHOUT_NET_RAW: &str = "setpriv --bounding-set=-net_raw";

#[test]
fn an_empty_namespace_gets_nft_and_the_trial_leaves_nothing() {
    sandbox(|| {
        let generation = || run("nft --echo add table ip probe; nft delete table ip probe");
        let before = kernel_state();
        decides(Nft, "default");
        assert_eq!(kernel_state(), before);
        assert!(generation().contains("# new generation 2 "), "the trial committed something");
    });
}

#[test]
fn the_trial_is_paid_once_and_only_for_a_guess() {
    sandbox(|| {
        let tries = || {
            run("strace -qq -b execve -s 400 -o /dev/stdout -e trace=sendto iptables --version || true")
                .contains("NFT_MSG_NEWCHAIN")
        };
        // With nft_chain_nat as a loaded module there is nothing to try.
        let is_needed = !std::fs::exists("/sys/module/nft_chain_nat/initstate").unwrap();
        assert_eq!([tries(), tries()], [is_needed, false]);
        forget();
        Nft.rules(1);
        assert!(!tries());
    });
}

#[test]
fn an_empty_namespace_follows_the_hosts_link_and_so_do_its_siblings() {
    on_each_backend(|backend| {
        decides_with(host_root(backend), backend, "host-link");
        decides(backend, "remembered");
    });
}

#[test]
#[cfg(feature = "cli")]
fn neither_a_wrapper_on_the_host_nor_the_images_own_link_is_evidence() {
    sandbox(|| {
        let setting = host_root(Legacy);
        run(
            "touch host/usr/sbin/iptables-wrapper && ln -sfn iptables-wrapper host/usr/sbin/iptables",
        );
        decides_with(setting, Nft, "default");
        forget();
        relink("/usr/sbin/iptables", &Legacy.binary());
        assert_eq!(run("iptables-shim detect"), "nft\n");
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_caller_without_net_raw_is_not_sent_to_legacy() {
    sandbox(|| {
        let setting = host_root(Legacy);
        decides_with(setting, Legacy, "host-link");
        let caller = format!("{setting} {WITHOUT_NET_RAW}");
        let explained = json(&format!("{caller} iptables-shim explain --json"));
        assert_eq!(explained["passed_over"], json!({"backend": "legacy", "lacks": "CAP_NET_RAW"}));
        assert!(
            run(&format!("{caller} iptables-shim explain"))
                .contains("passed over legacy: it needs CAP_NET_RAW")
        );
        run(&format!("{caller} iptables -t nat -A OUTPUT -p tcp -j REDIRECT"));
        assert_eq!(Nft.rule_count(), 1);
        decides_with(setting, Nft, "remembered");
    });
}

#[test]
fn firewallds_flush_shows_which_iptables_the_host_has() {
    sandbox(|| {
        let guesses = |backend, reason| {
            forget();
            decides(backend, reason);
        };
        run("nft add table inet firewalld");
        // As a probe leaves them.
        for table in ["filter", "nat", "mangle", "raw"] {
            Legacy.real(&format!("iptables -t {table} -S"));
            guesses(Nft, "default");
        }
        Legacy.real("iptables -t security -F");
        guesses(Legacy, "firewalld");
        // In the middle of a reload, on each of firewalld's backends.
        run("nft 'add table inet firewalld_policy_drop; delete table inet firewalld'");
        guesses(Legacy, "firewalld");
        run("nft delete table inet firewalld_policy_drop");
        guesses(Nft, "default");
        Legacy.real("iptables -t mangle -P PREROUTING DROP");
        guesses(Legacy, "rule-count");
        Legacy.real("iptables -t mangle -P PREROUTING ACCEPT");
        run("nft 'add table inet firewalld; add table ip nat'");
        guesses(Nft, "default");
    });
}
