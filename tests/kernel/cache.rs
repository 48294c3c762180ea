//! The choice as the host changes between calls, and the cache that steadies it.

use crate::support::*;

const FILE: &str = "/run/iptables-shim/backend-*";

/// A legacy host just after a reload, where only the cache still says legacy.
pub fn reloaded_legacy_host() {
    Legacy.hint();
    Nft.rules(5);
    reaches("iptables", Legacy);
    Legacy.flush();
}

#[test]
fn a_guess_that_nothing_was_written_under_yields_to_rules() {
    sandbox(|| {
        decides(Nft, "default");
        decides(Nft, "remembered");
        Legacy.rules(1);
        decides(Legacy, "rule-count");
    });
}

#[test]
fn kubelets_answer_outlasts_a_flush_until_kubelet_moves() {
    on_each_backend(|backend| {
        backend.hint();
        backend.other().real("iptables -N DOCKER");
        decides(backend, "kubelet");
        backend.flush();
        decides(backend, "remembered");
        backend.other().hint();
        decides(backend.other(), "kubelet");
    });
}

#[test]
fn a_counts_answer_outlasts_a_flush_until_a_daemon_starts_elsewhere() {
    on_each_backend(|backend| {
        backend.rules(12);
        backend.other().rules(3);
        run("iptables -F && iptables -X");
        // A time namespace moves the clock.
        decides_with("unshare --time --boottime 90000", backend, "remembered");
        backend.other().real("iptables -N DOCKER");
        decides(backend.other(), "host-daemon");
    });
}

#[test]
fn a_tied_count_is_not_repeated() {
    sandbox(|| {
        Legacy.rules(600);
        Nft.rules(600);
        decides(Nft, "default");
        let trace = run(
            "strace -qq -b execve -o /dev/stdout -e trace=getsockopt,sendto iptables --version || true",
        );
        assert!(
            trace.contains("GET_INFO")
                && !trace.contains("GET_ENTRIES")
                && !trace.contains("GETRULE"),
            "{trace}"
        );
        #[cfg(feature = "cli")]
        assert_eq!(confidence(""), "guess");
    });
}

#[test]
fn a_read_only_root_keeps_its_cache_in_a_private_directory() {
    sandbox(|| {
        run("touch /run/xtables.lock");
        make_read_only("/run");
        reloaded_legacy_host();
        decides(Legacy, "remembered");
        assert_eq!(run("stat -c %a /dev/shm/iptables-shim-*"), "700\n");
        if cfg!(feature = "cli") {
            run("iptables-shim forget");
        } else {
            forget();
        }
        decides(Nft, "rule-count");
    });
}

#[test]
fn a_run_without_space_or_inodes_does_not_lose_the_claim() {
    sandbox(|| {
        run("mkdir /run/iptables-shim");
        for limit in ["size=4k", "nr_inodes=2"] {
            run(&format!(
                "mount -t tmpfs -o {limit},mode=755 tmpfs /run/iptables-shim && rm -rf /dev/shm/*
                 head -c 4096 /dev/zero >/run/iptables-shim/full && iptables -N MINE"
            ));
            Legacy.real("iptables -N DOCKER");
            run("iptables -X MINE");
            Legacy.flush();
        }
    });
}

#[test]
fn a_claim_in_the_private_cache_is_kept_there_once_run_can_be_written() {
    sandbox(|| {
        let pod =
            "unshare --mount sh -ec 'mount -t tmpfs -o ro,mode=755 tmpfs /run; exec \"$@\"' -";
        run(&format!("{pod} iptables -N MINE"));
        Legacy.real("iptables -N DOCKER");
        run(
            "iptables -X MINE && ! test -e /run/iptables-shim && grep -q ' nft inferred rules ' /dev/shm/*/*",
        );
    });
}

/// As an LXC guest and a container inside it do.
#[test]
fn callers_that_see_different_boot_ids_keep_each_others_claims() {
    sandbox(|| {
        run("cat /proc/sys/kernel/random/uuid >boot_id");
        let guest = "unshare --mount sh -ec 'mount --bind boot_id /proc/sys/kernel/random/boot_id; exec \"$@\"' -";
        Legacy.hint();
        Nft.rules(5);
        let both = || ["", guest].map(|prefix| reaches(&format!("{prefix} iptables"), Legacy));
        both();
        Legacy.flush();
        both();
    });
}

#[test]
fn callers_with_and_without_a_boot_id_share_one_claim() {
    sandbox(|| {
        let without =
            "unshare --mount sh -ec 'mount -t proc -o subset=pid proc /proc; exec \"$@\"' -";
        Nft.rules(5);
        for (first, second) in [("", without), (without, "")] {
            forget();
            Legacy.hint();
            reaches(&format!("{first} iptables"), Legacy);
            Legacy.flush();
            reaches(&format!("{second} iptables"), Legacy);
        }
    });
}

/// Runs `slow` until it has decided and is about to store its claim, then `meanwhile`, and then the rest.
fn overtake(slow: &str, meanwhile: &str) -> String {
    run(&format!(
        "rm -f trace; strace -D -qq -o trace -e trace=fchmod -e inject=fchmod:signal=STOP:when=1 {slow} &
        until grep -qs 'stopped by' trace; do sleep 0.01; done
        {{ {meanwhile}; }} >/dev/null; kill -CONT $!; wait $!"
    ))
}

#[test]
fn a_renewal_neither_undoes_a_move_nor_stops_one() {
    sandbox(|| {
        let hint = "xtables-legacy-multi iptables -t mangle -N KUBE-IPTABLES-HINT";
        run("iptables -A INPUT");
        overtake("iptables --version", &format!("{hint}; iptables --version"));
        Legacy.flush();
        decides(Legacy, "remembered");

        forget();
        Nft.flush();
        run("iptables -A INPUT");
        Legacy.hint();
        let renew = "xtables-legacy-multi iptables -t mangle -X; iptables --version";
        assert!(overtake("iptables --version", renew).ends_with(Legacy.label()));
    });
}

#[test]
fn a_lock_on_the_directory_stops_no_call() {
    sandbox(|| {
        run("iptables -A INPUT");
        reaches("flock /run/iptables-shim iptables", Nft);
        Nft.flush();
        Legacy.hint();
        reaches("flock /run/iptables-shim iptables", Legacy);
        Legacy.flush();
        decides(Legacy, "remembered");
    });
}

#[test]
fn first_calls_that_race_end_in_one_backend() {
    sandbox(|| {
        // The first has seen two empty backends.
        overtake(
            "iptables -A INPUT -s 192.0.2.1",
            "xtables-legacy-multi iptables -A INPUT; iptables -A INPUT -s 192.0.2.2",
        );
        assert_eq!([Legacy.rule_count(), Nft.rule_count()], [3, 0]);
    });
}

#[test]
fn arptables_and_ebtables_neither_make_nor_change_a_claim() {
    sandbox(|| {
        let call_both = || {
            run(
                "for name in arptables ebtables; do ln -sfn iptables-shim /usr/sbin/$name; $name --version; done 2>&1",
            )
        };
        Legacy.rules(1);
        call_both();
        run("! test -e /run/iptables-shim");
        reaches("iptables", Legacy);
        let before = run(&format!("cat {FILE}"));
        Nft.hint();
        assert!(!call_both().contains("iptables-shim"));
        assert_eq!(run(&format!("cat {FILE}")), before);
    });
}

#[test]
fn a_read_only_cache_is_followed_until_kubelet_moves() {
    sandbox(|| {
        reloaded_legacy_host();
        make_read_only("/run");
        decides(Legacy, "remembered");
        Nft.hint();
        decides(Nft, "kubelet");
        Nft.flush();
        decides(Nft, "remembered");
    });
}

#[test]
fn it_works_without_a_boot_id() {
    sandbox(|| {
        run("mount -t proc -o subset=pid proc /proc && ! test -e /proc/sys");
        Legacy.hint();
        Nft.rules(5);
        reaches("iptables", Legacy);
        Legacy.real("iptables -t mangle -X");
        decides(Legacy, "remembered");
        run(&format!("sed -i 's/@[0-9]/@/' {FILE}"));
        decides(Nft, "rule-count");
    });
}

/// The lines that commit f2165a8 writes, under the name that it gives this namespace.
#[test]
fn an_upgrade_in_place_finds_the_ban_that_the_older_release_wrote() {
    on_each_backend(|backend| {
        reaches("iptables", Nft);
        let name = format!("claim-{}", run(&format!("basename {FILE}")).split('-').nth(1).unwrap());
        let setting = host_root(backend.other());
        for words in ["guess guess", "inferred rules 42", "inferred unsearched", "observed kubelet"]
        {
            run(&format!(
                "rm -f /run/iptables-shim/*
                echo $(cat /proc/sys/kernel/random/boot_id)@1 {name} {backend} {words} | tee planted >/run/iptables-shim/{name}"
            ));
            backend.real("iptables -A INPUT -s 192.0.2.9 -j DROP");
            backend.other().flush();
            backend.other().real("iptables -N DOCKER");
            sh(&format!("{setting} iptables -D INPUT -s 192.0.2.9 -j DROP"))
                .assert()
                .success()
                .stderr("");
            // The daemon was there at the upgrade, so it is no reason to leave the empty backend.
            reaches("iptables", backend);
            run(&format!("cmp planted /run/iptables-shim/{name}"));
        }
        #[cfg(feature = "cli")]
        assert_eq!(
            run("touch /run/iptables-shim/netns-7; iptables-shim forget; ls /run/iptables-shim"),
            ""
        );
    });
}

#[test]
fn each_namespace_has_its_own_answer() {
    sandbox(|| {
        reloaded_legacy_host();
        reaches("unshare --net iptables", Nft);
        decides(Legacy, "remembered");
    });
}

#[test]
fn it_is_written_only_when_it_changes_and_is_readable_under_any_umask() {
    sandbox(|| {
        Legacy.hint();
        let first = run(&format!(
            "umask 077 && iptables -S >/dev/null && stat -c '%a %i' /run/iptables-shim {FILE}"
        ));
        assert_eq!(first.lines().map(|line| &line[..3]).collect::<Vec<_>>(), ["755", "644"]);
        assert_eq!(
            run(&format!("iptables -S >/dev/null && stat -c '%a %i' /run/iptables-shim {FILE}")),
            first
        );
    });
}

#[test]
fn a_cache_that_cannot_be_trusted_is_ignored() {
    sandbox(|| {
        reloaded_legacy_host();
        run(&format!("cp {FILE} good && cp good untouched"));
        let file = run(&format!("echo {FILE}")).trim().to_owned();
        for damage in [
            "truncate -s -1 $file",
            ": >$file",
            "head -c 100000 /dev/urandom >$file",
            "sed -i 's/^[0-9a-f]*/00000000/' $file",
            "sed -i 's/ backend-/ backend-1/' $file",
            "chmod 666 $file",
            "chmod 775 /run/iptables-shim",
            "ln -sf $PWD/good $file",
            "rm $file && mkfifo $file",
            "rm $file && mkdir $file",
        ] {
            run(&format!("rm -rf /run/iptables-shim /dev/shm/* && install -D -m 644 good {file}"));
            decides(Legacy, "remembered");
            run(&format!("file={file} && {damage}"));
            decides(Nft, "rule-count");
            run("cmp good untouched");
        }
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_symlink_in_the_directories_place_is_neither_read_nor_written() {
    sandbox(|| {
        reloaded_legacy_host();
        run("mv /run/iptables-shim elsewhere && ln -s $PWD/elsewhere /run/iptables-shim");
        let before = run("ls -i elsewhere");
        decides(Nft, "rule-count");
        decides_with("IPTABLES_SHIM_STATE_DIR=/run/iptables-shim/", Nft, "rule-count");
        run("iptables-shim forget");
        assert_eq!(run("ls -i elsewhere"), before);
    });
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    sandbox(|| {
        Legacy.hint();
        reaches("ulimit -f 0 && iptables", Legacy);
        reaches("IPTABLES_SHIM_STATE_DIR=/dev/null/x iptables", Legacy);
        run(
            "mount -t tmpfs -o size=4k,mode=755 tmpfs /run/iptables-shim && head -c 4096 /dev/zero >/run/iptables-shim/full",
        );
        reaches("iptables", Legacy);
        assert_eq!(run("ls -A /run/iptables-shim"), "full\n");
    });
}

#[test]
#[cfg(feature = "cli")]
fn the_directory_can_be_moved_and_shared_with_other_files() {
    sandbox(|| {
        let setting = "IPTABLES_SHIM_STATE_DIR=/run/work/a/b";
        Legacy.hint();
        reaches(&format!("{setting} iptables"), Legacy);
        Legacy.flush();
        decides_with(setting, Legacy, "remembered");
        assert_eq!(
            run(&format!("touch a/b/claim-notes && {setting} iptables-shim forget && ls a/b")),
            "claim-notes\n"
        );
    });
}

#[test]
fn it_stays_bounded_and_keeps_the_oldest_and_the_newest_namespaces() {
    sandbox(|| {
        reloaded_legacy_host();
        // The newest pods have the smallest cookies, as when another CPU hands them out.
        run("cd /run/iptables-shim && boot=$(cut -c -8 /proc/sys/kernel/random/boot_id) && sleep 0.05
            touch $(seq -f backend-9000000000%04g-$boot 600) unfinished-1 && sleep 0.05
            touch backend-0-$boot && touch -d 2001-01-01 backend-1-deadbeef");
        let said = run(
            "unshare --net sh -ec 'xtables-legacy-multi iptables -N A; iptables -X A; iptables --version'",
        );
        assert!(said.ends_with(Legacy.label()), "{said}");
        let left = run("ls /run/iptables-shim");
        assert!(left.lines().count() <= 256 && left.contains("backend-0-"), "{left}");
        assert!(!left.contains("unfinished") && !left.contains("deadbeef"), "{left}");
        decides(Legacy, "remembered");
    });
}
