//! The choice as the host changes between calls, and the cache that steadies it.

use crate::support::*;

const FILE: &str = "/run/iptables-shim/claim-*";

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
        decides(backend, "kubelet");
        backend.flush();
        backend.other().real("iptables -N DOCKER");
        decides(backend, "remembered");
        backend.other().hint();
        decides(backend.other(), "kubelet");
    });
}

#[test]
fn a_counts_answer_outlasts_a_flush_by_a_minute() {
    on_each_backend(|backend| {
        backend.rules(12);
        backend.other().rules(3);
        run("iptables -F && iptables -X");
        backend.other().real("iptables -N DOCKER");
        // A time namespace moves the clock.
        decides_with("unshare --time --boottime 30", backend, "remembered");
        decides_with("unshare --time --boottime 62", backend.other(), "host-daemon");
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
fn a_full_run_does_not_lose_the_claim() {
    sandbox(|| {
        run("mkdir /run/iptables-shim && mount -t tmpfs -o size=4k,mode=755 tmpfs /run/iptables-shim
             head -c 4096 /dev/zero >/run/iptables-shim/full && iptables -N MINE");
        Legacy.real("iptables -N DOCKER");
        run("iptables -X MINE");
    });
}

#[test]
fn a_caller_that_can_write_the_shared_cache_is_not_steered_by_a_private_one() {
    sandbox(|| {
        let pod =
            "unshare --mount sh -ec 'mount -t tmpfs -o ro,mode=755 tmpfs /run; exec \"$@\"' -";
        run("iptables -N MINE");
        Legacy.real("iptables -N DOCKER");
        decides_with(pod, Legacy, "host-daemon");
        decides(Nft, "remembered");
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

/// The lines that commit 7d1d981 writes, under the name that it gives this namespace.
#[test]
#[cfg(feature = "cli")]
fn an_older_releases_file_is_read_with_caution_and_left_alone() {
    sandbox(|| {
        reaches("iptables", Nft);
        let name = run(&format!("basename {FILE}")).trim().replace("claim", "netns");
        let plant = |words: &str| {
            run(&format!(
                "iptables-shim forget && test -z \"$(ls /run/iptables-shim)\"
                echo $(cat /proc/sys/kernel/random/boot_id) {name} {words} | tee planted >/run/iptables-shim/{name}"
            ))
        };
        Nft.rules(5);
        // That release kept a tie as it kept any other answer of kubelet's.
        plant("kubelet legacy");
        decides(Legacy, "remembered");
        assert_eq!(json("iptables-shim explain --json")["guess"], true);
        for words in ["rules legacy", "tie 42"] {
            plant(words);
            decides_with("unshare --time --boottime 62", Nft, "rule-count");
            run(&format!("cmp planted /run/iptables-shim/{name}"));
        }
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
            "sed -i 's/ claim-/ claim-1/' $file",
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
fn it_stays_bounded_and_keeps_the_oldest_namespace() {
    sandbox(|| {
        reloaded_legacy_host();
        run("cd /run/iptables-shim && touch $(seq -f claim-9000000000%04g 600) unfinished-1");
        reaches(
            "unshare --net sh -ec 'xtables-legacy-multi iptables -N A; iptables \"$@\"' -",
            Legacy,
        );
        let left = run("ls /run/iptables-shim");
        assert!(left.lines().count() <= 256 && !left.contains("unfinished"), "{left}");
        decides(Legacy, "remembered");
    });
}
