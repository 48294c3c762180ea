//! Callers that are not root, or are root with less than all of its powers.

use crate::cache::reloaded_legacy_host;
use crate::support::*;

#[test]
fn without_net_admin_it_guesses_and_then_follows_the_cache() {
    sandbox(|| {
        Legacy.hint();
        for prefix in [WITHOUT_NET_ADMIN, "unshare --map-root-user"] {
            decides_with(prefix, Nft, "default");
        }
        decides(Legacy, "kubelet");
        reaches(&format!("{WITHOUT_NET_ADMIN} iptables"), Legacy);
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn another_user_can_read_roots_cache() {
    sandbox(|| {
        reloaded_legacy_host();
        decides_with(NOBODY, Legacy, "remembered");
    });
}

#[test]
#[ignore = "needs root, for a second user"]
#[cfg(feature = "cli")]
fn another_users_cache_is_ignored() {
    sandbox(|| {
        reloaded_legacy_host();
        for planted in ["/run/iptables-shim", "/run/iptables-shim/namespace-*"] {
            run(&format!("chown 65534 {planted}"));
            assert_eq!(run("iptables-shim detect"), "nft\n");
            run(&format!("chown 0 {planted}"));
            assert_eq!(run("iptables-shim detect"), "legacy\n");
        }
    });
}

#[test]
#[ignore = "needs root, for a second user"]
#[cfg(feature = "cli")]
fn a_non_root_caller_finds_legacy_by_name() {
    sandbox(|| {
        Legacy.hint();
        Nft.rules(5);
        decides_with(NOBODY_WITH_CAPS, Legacy, "kubelet");
        let legacy = &json(&format!("{NOBODY_WITH_CAPS} iptables-shim explain --json"))["backends"]
            ["legacy"];
        assert!(
            legacy["rules"].is_null() && legacy["error"].as_str().unwrap().contains("root"),
            "{legacy}"
        );
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn a_non_root_caller_registers_nothing_on_a_marked_nft_host() {
    sandbox(|| {
        Nft.hint();
        let before = kernel_state();
        decides_with(NOBODY_WITH_CAPS, Nft, "kubelet");
        assert_eq!(kernel_state(), before);
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn an_elevated_shim_runs_nothing_of_its_callers() {
    sandbox(|| {
        Legacy.hint();
        script("mine/xtables-legacy-multi", "echo mine");
        run(&format!("ln -s {SHIM} mine/iptables && setcap cap_net_admin+ep {SHIM}"));
        reaches(&format!("IPTABLES_SHIM_BIN_DIR=mine {NOBODY} mine/iptables"), Legacy);

        run(&format!("setcap -r {SHIM} && chmod u+s {SHIM}"));
        script("/usr/sbin/xtables-legacy-multi", "grep ^Uid /proc/self/status");
        run("sed -i '1s/$/ -p/' /usr/sbin/xtables-legacy-multi");
        assert_eq!(run(&format!("{NOBODY} iptables")), "Uid:\t65534\t65534\t65534\t65534\n");
        #[cfg(feature = "cli")]
        for command in ["exec true", "install mine", "pin nft", "watch -- true", "forget"] {
            refuses(&format!("{NOBODY} iptables-shim {command}"), 1, "set-uid");
        }
    });
}

#[test]
#[ignore = "needs root, for a second user"]
#[cfg(feature = "cli")]
fn a_count_that_missed_some_tables_is_only_a_guess() {
    sandbox(|| {
        Legacy.rules_in("ip", "raw", 50);
        Nft.rules(1);
        let user = format!("IPTABLES_SHIM_STATE_DIR=cache {NOBODY_WITH_CAPS}");
        decides_with(NOBODY_WITH_CAPS, Nft, "rule-count");
        assert_eq!(json(&format!("{user} iptables-shim explain --json"))["guess"], true);
        refuses(&format!("{user} iptables-shim pin --dry-run"), 1, "only a guess");
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn a_caller_that_cannot_write_rules_writes_no_cache() {
    sandbox(|| {
        for prefix in [NOBODY, WITHOUT_NET_ADMIN] {
            reaches(&format!("{prefix} iptables"), Nft);
        }
        run("! test -e /run/iptables-shim && test -z \"$(ls /dev/shm)\"");
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn a_private_cache_that_another_user_planted_is_neither_read_nor_written() {
    sandbox(|| {
        run("touch /run/xtables.lock");
        make_read_only("/run");
        reloaded_legacy_host();
        run("chown -R 65534 /dev/shm/iptables-shim-0");
        let planted = run("cat /dev/shm/*/*");
        reaches("iptables", Nft);
        assert_eq!(run("cat /dev/shm/*/*"), planted);
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn root_of_a_user_namespace_finds_legacy_and_keeps_a_cache_of_its_own() {
    sandbox(|| {
        let said = run(&format!(
            "XTABLES_LOCKFILE=lock {NOBODY} unshare -Urn sh -ec '
                xtables-legacy-multi iptables -t nat -N DOCKER_OUTPUT
                xtables-nft-multi iptables -N STRAY
                iptables -t nat -X; iptables --version'"
        ));
        assert!(said.ends_with(Legacy.label()), "{said}");
        assert_eq!(run("ls /dev/shm"), "iptables-shim-65534\n");
        #[cfg(feature = "cli")]
        for command in ["explain", "doctor"] {
            let said = run(&format!("{NOBODY} unshare -Urn iptables-shim {command} || true"));
            assert!(said.contains("user namespace") && !said.contains("as root"), "{said}");
        }
    });
}

#[test]
#[ignore = "needs root, for a second user"]
fn a_non_root_caller_is_not_moved_by_its_first_sight_of_legacy() {
    sandbox(|| {
        for backend in Backend::BOTH {
            backend.real("iptables -N DOCKER-USER");
        }
        for arguments in ["-F", "-X", "-P INPUT DROP", "-A INPUT -j ACCEPT"] {
            run(&format!("{NOBODY_WITH_CAPS} iptables {arguments}"));
        }
        assert_eq!([Legacy.rule_count(), Nft.rule_count()], [0, 1]);

        forget();
        Nft.flush();
        Nft.real("iptables -P INPUT ACCEPT");
        Nft.kubelet();
        Legacy.hint();
        reaches(&format!("{NOBODY_WITH_CAPS} iptables"), Nft);
        Nft.flush();
        reaches(&format!("{NOBODY_WITH_CAPS} iptables"), Nft);
    });
}
