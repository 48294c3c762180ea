//! The shim's counts against the real save commands.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const TABLES: [&str; 5] = ["filter", "nat", "mangle", "raw", "security"];
const MATCHES: [&str; 6] = [
    "",
    "-p tcp --dport 80",
    "-m comment --comment ERROR",
    "-m comment --comment KUBE-IPTABLES-HINT -m mark --mark 1",
    "-o eth+ -p udp -m multiport --dports 1,2,3",
    "-m conntrack --ctstate NEW",
];

/// The lines of one table. Rules jump only to later chains, so there is no loop.
fn table_lines() -> impl Strategy<Value = String> {
    let rule = (0..6_usize, 0..MATCHES.len(), 0..9_usize);
    (0..6_usize, prop::collection::vec(rule, 0..12)).prop_map(|(chains, rules)| {
        let name = |chain| if chain == 0 { "OUTPUT".into() } else { format!("café-{chain}") };
        let declarations = (1..=chains).map(|chain| format!(":{} -\n", name(chain)));
        let rules = rules.iter().map(|&(chain, condition, target)| {
            let chain = chain.min(chains);
            let target = match target {
                _ if (chain + 1..=chains).contains(&target) => {
                    format!("-{} {}", ["j", "g"][condition % 2], name(target))
                }
                0..=4 => "-j ACCEPT".into(),
                5..=7 => "-j RETURN".into(),
                _ => String::new(),
            };
            format!("-A {} {} {target}\n", name(chain), MATCHES[condition])
        });
        declarations.chain(rules).collect()
    })
}

#[test]
fn random_rulesets_are_counted_as_the_save_commands_count_them() {
    sandbox(|| {
        let tables =
            || prop::collection::btree_map((0..2_usize, 0..TABLES.len()), table_lines(), 0..4);
        let config = Config {
            cases: 40,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            max_shrink_iters: 50,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&[tables(), tables()], |rulesets| {
            for (backend, tables) in Backend::BOTH.into_iter().zip(rulesets) {
                backend.flush();
                for ((family, table), lines) in tables {
                    backend.restore(["ip", "ip6"][family], TABLES[table], &lines);
                }
            }
            let explained = json("iptables-shim explain --json");
            let [legacy, nft] = Backend::BOTH.map(|backend| {
                let (survey, saved) =
                    (&explained["backends"][backend.to_string()], backend.saved());
                let tables = survey["tables"].as_array().unwrap().iter();
                let chains: u64 = tables.map(|table| table["user_chains"].as_u64().unwrap()).sum();
                assert_eq!(survey["rules"], saved.matches("\n-A ").count(), "{saved}");
                assert_eq!(chains as usize, saved.matches("\n:café").count(), "{saved}");
                (survey["rules"].as_u64().unwrap(), if survey["rules"] == 0 { chains } else { 0 })
            });
            assert_eq!(
                run("iptables-shim detect"),
                if legacy > nft { "legacy\n" } else { "nft\n" }
            );
            Ok(())
        });
        outcome.unwrap();
    });
}

#[test]
fn a_long_chain_is_counted_exactly_whatever_jumps_to_it_or_from_it() {
    sandbox(|| {
        Nft.rules(2_500);
        Nft.restore("ip", "filter", ":BEFORE -\n:AFTER -\n-A INPUT -j STRAY\n-A BEFORE -g STRAY\n-A STRAY -j AFTER\n-A AFTER");
        assert_eq!(json("iptables-shim explain --json")["backends"]["nft"]["rules"], 2_504);
        run("nft 'add rule ip filter BEFORE tcp dport vmap { 1 : jump STRAY, 2 : jump STRAY }'");
        assert_eq!(json("iptables-shim explain --json")["backends"]["nft"]["rules"], 2_505);
    });
}

#[test]
fn chain_names_need_not_be_text() {
    on_each_backend(|backend| {
        for action in ["-N", "-A"] {
            backend.real(&format!(r#"iptables {action} "$(printf 'x\377\033')""#));
        }
        assert_eq!(
            json("iptables-shim explain --json")["backends"][backend.to_string()]["rules"],
            1
        );
    });
}

#[test]
fn a_table_that_is_being_replaced_does_not_look_empty() {
    sandbox(|| {
        Legacy.rules(100);
        Nft.rules(150);
        let calls = run("export IPTABLES_SHIM_STATE_DIR=/dev/null/none
            xtables-nft-multi iptables-save >saved
            while [ ! -e stop ]; do xtables-nft-multi iptables-restore <saved; done &
            seq 600 | xargs -P 8 -n 1 iptables --version | sort -u; touch stop; wait");
        assert_eq!(calls, Nft.real("iptables --version"));
    });
}

/// What `detect` says if `change` runs after each netlink request, and so in the middle of each
/// dump. The kernel resumes a dump by position. `$n` numbers the requests.
fn detect_across(change: &str) -> String {
    run(&format!(
        ": >trace; n=0
        strace -D -qq -o trace -e trace=sendto -e inject=sendto:signal=STOP iptables-shim detect >said 2>&1 &
        until [ -s said ]; do
            [ $(grep -c 'stopped by' trace) -gt $n ] || continue
            n=$((n + 1)); {change}; kill -CONT $!
        done
        [ $n -gt 0 ]; cat said"
    ))
}

#[test]
fn an_interrupted_dump_counts_no_table_or_chain_twice() {
    sandbox(|| {
        Legacy.rules(30);
        Nft.rules(20);
        Nft.real("iptables-save >saved");
        // `filter` is made anew, behind one more table and chain than before.
        let change = r#"nft "add table ip t$n; add chain ip t$n c; delete table ip filter"
            xtables-nft-multi iptables-restore <saved"#;
        assert_eq!(detect_across(change), "legacy\n");
    });
}

#[test]
fn an_interrupted_dump_misses_no_table() {
    sandbox(|| {
        // More than one datagram holds.
        run("seq -f 'add table ip t%g' 200 | nft -f -");
        Nft.hint();
        Legacy.rules(1);
        let change = "[ $n -gt 1 ] || seq -f 'delete table ip t%g' 200 | nft -f -";
        assert_eq!(detect_across(change), "nft\n");
    });
}
