//! `detect`, `explain`, `forget`, and the command line itself.

use predicates::prelude::*;
use predicates::str::{contains, is_match};
use serde_json::json;

use crate::support::*;

#[test]
fn any_other_name_gives_the_command_line() {
    sandbox(|| {
        let version = format!("iptables-shim {}\n", env!("CARGO_PKG_VERSION"));
        assert_eq!(
            run(&format!(r#"name=$(printf './caf\351'); ln -s {SHIM} "$name"; "$name" --version"#)),
            version
        );
        sh("iptables-shim --help")
            .assert()
            .success()
            .stdout(contains("explain").and(contains("IPTABLES_MODE")));
        sh("iptables-shim").assert().code(2).stderr(contains("Usage"));
        sh("iptables-shim explian").assert().code(2).stderr(contains("explain"));
        refuses("iptables-shim detect >/dev/full", 1, "cannot write");
    });
}

#[test]
fn probing_remembers_nothing_and_forget_clears_what_a_call_did() {
    sandbox(|| {
        Legacy.rules(7);
        assert_eq!(run("iptables-shim detect"), "legacy\n");
        run("iptables-shim explain && iptables-shim forget && ! test -e /run/iptables-shim");
        run("iptables -F && iptables -X");
        decides(Legacy, "remembered");
        run("iptables-shim forget");
        decides(Nft, "default");
    });
}

#[test]
fn forget_says_when_it_cannot() {
    sandbox(|| {
        Legacy.hint();
        reaches("iptables", Legacy);
        make_read_only("/run");
        refuses("iptables-shim forget", 1, "cannot clear /run/iptables-shim");
    });
}

#[test]
fn explain_shows_both_backends() {
    sandbox(|| {
        Nft.hint();
        Nft.rules_in("ip6", "nat", 3);
        Legacy.real("iptables -N DOCKER");
        Legacy.rules(7);
        let explained = json("iptables-shim explain --json");
        let (legacy, nft) = (&explained["backends"]["legacy"], &explained["backends"]["nft"]);
        assert_eq!(
            (&explained["binary"], &explained["guess"]),
            (&json!(Nft.binary()), &json!(false))
        );
        assert_eq!((&legacy["rules"], &nft["rules"]), (&json!(7), &json!(3)));
        assert_eq!(
            legacy["daemon_chains"],
            json!([{"family": "ip", "table": "filter", "chain": "DOCKER", "owner": "Docker"}])
        );
        assert_eq!(
            nft["tables"][1],
            json!({"family": "ip6", "table": "nat", "rules": 3, "user_chains": 1})
        );

        let rows = r"(?s)chains +0 of 4 +1 of 4\n.*Docker +none\nrules +7 +3\n.*ip6 nat +\S +3\n.*backend +nft\nreason +kubelet: .*xtables-nft-multi";
        sh("iptables-shim explain").assert().success().stdout(is_match(rows).unwrap());
    });
}

#[test]
fn explain_tells_not_seeing_from_seeing_nothing() {
    sandbox(|| {
        let explained = json(&format!("{WITHOUT_NET_ADMIN} iptables-shim explain --json"));
        for backend in ["legacy", "nft"] {
            assert!(explained["backends"][backend]["rules"].is_null(), "{explained}");
            assert_eq!(json("iptables-shim explain --json")["backends"][backend]["rules"], 0);
        }
        let said = run(&format!("{WITHOUT_NET_ADMIN} iptables-shim explain"));
        assert!(
            said.contains("lacks CAP_NET_ADMIN") && !said.contains("nothing separates"),
            "{said}"
        );
    });
}

#[test]
fn explain_names_a_missing_binary() {
    sandbox(|| {
        Legacy.hint();
        remove_binary(Legacy);
        let explained = json("iptables-shim explain --json");
        assert!(explained["binary"].is_null() && explained["backend"] == "legacy", "{explained}");
        assert!(run("iptables-shim explain").contains("no real xtables-legacy-multi"));
    });
}
