//! The choice as the host changes between calls, and the cache that steadies it.

use crate::support::*;

const FILE: &str = "/run/iptables-shim/netns-*";

/// A legacy host just after a reload, where only the cache still says legacy.
pub fn reloaded_legacy_host() {
    Legacy.hint();
    Nft.rules(5);
    reaches("iptables", Legacy);
    Legacy.flush();
}

#[test]
fn a_guess_is_not_remembered() {
    sandbox(|| {
        decides(Nft, "default");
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
fn a_counts_answer_outlasts_a_flush_until_a_daemon_appears() {
    on_each_backend(|backend| {
        backend.rules(12);
        backend.other().rules(3);
        run("iptables -F");
        decides(backend, "remembered");
        backend.other().real("iptables -N DOCKER");
        decides(backend.other(), "host-daemon");
    });
}

#[test]
fn a_long_tied_count_is_not_repeated_until_the_rules_change() {
    on_each_backend(|backend| {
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
        backend.real("iptables -A STRAY");
        reaches("iptables", backend);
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
            "sed -i 's/ netns-/ netns-1/' $file",
            "chmod 666 $file",
            "chmod 775 /run/iptables-shim",
            "ln -sf $PWD/good $file",
            "rm $file && mkfifo $file",
            "rm $file && mkdir $file",
        ] {
            run(&format!("rm -r /run/iptables-shim && install -D -m 644 good {file}"));
            decides(Legacy, "remembered");
            run(&format!("file={file} && {damage}"));
            decides(Nft, "rule-count");
            run("cmp good untouched");
        }
    });
}

#[test]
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
fn the_directory_can_be_moved_and_shared_with_other_files() {
    sandbox(|| {
        let setting = "IPTABLES_SHIM_STATE_DIR=/run/work/a/b";
        Legacy.hint();
        reaches(&format!("{setting} iptables"), Legacy);
        Legacy.flush();
        decides_with(setting, Legacy, "remembered");
        assert_eq!(
            run(&format!("touch a/b/netns-notes && {setting} iptables-shim forget && ls a/b")),
            "netns-notes\n"
        );
    });
}

#[test]
fn it_stays_bounded_and_keeps_the_oldest_namespace() {
    sandbox(|| {
        reloaded_legacy_host();
        run("cd /run/iptables-shim && touch $(seq -f netns-9000000000%04g 600) unfinished-1");
        reaches(
            "unshare --net sh -ec 'xtables-legacy-multi iptables -N A; iptables \"$@\"' -",
            Legacy,
        );
        let left = run("ls /run/iptables-shim");
        assert!(left.lines().count() <= 256 && !left.contains("unfinished"), "{left}");
        decides(Legacy, "remembered");
    });
}
