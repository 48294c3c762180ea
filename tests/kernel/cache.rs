//! The choice as the host changes between calls, and the cache that steadies it.

use crate::support::*;

const FILE: &str = "/run/iptables-shim/namespace-*";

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
fn without_a_boot_id_a_claim_has_no_clock() {
    sandbox(|| {
        run("mount -t proc -o subset=pid proc /proc && ! test -e /proc/sys");
        Nft.rules(5);
        // A ramfs stands in for a disk: the shim does not know that it ends with the boot.
        for kind in ["tmpfs", "ramfs"] {
            run(&format!(
                "mkdir -p /run/iptables-shim; mount -t {kind} -o mode=755 none /run/iptables-shim"
            ));
            Legacy.hint();
            reaches("iptables", Legacy);
            Legacy.real("iptables -t mangle -X");
            decides(Legacy, "remembered");
            decides_with("unshare --time --boottime 3600", Legacy, "remembered");
        }
    });
}

#[test]
fn without_a_boot_id_a_disks_claim_from_an_earlier_boot_is_ignored() {
    sandbox(|| {
        let setting = "IPTABLES_SHIM_STATE_DIR=/run/work/disk";
        run("mkdir disk && mount -t ramfs -o mode=755 none disk");
        run("mount -t proc -o subset=pid proc /proc");
        Legacy.hint();
        Nft.rules(5);
        reaches(&format!("{setting} iptables"), Legacy);
        Legacy.real("iptables -t mangle -X");
        decides_with(setting, Legacy, "remembered");
        run("sed -i 's/@[0-9]/@/' disk/namespace-*");
        decides_with(setting, Nft, "rule-count");
    });
}

/// Other releases may share the directory, with other names for their files.
#[test]
fn a_file_in_another_format_is_neither_followed_nor_changed() {
    sandbox(|| {
        reloaded_legacy_host();
        let plant = "cd /run/iptables-shim; old=$(echo namespace-*)
            new=backend-$(echo $old | cut -d - -f 2,4)
            sed s/$old/$new/ $old | tee $new /run/work/planted; rm $old";
        run(plant);
        decides(Nft, "rule-count");
        run("cmp planted /run/iptables-shim/backend-*");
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
            "sed -i 's/ namespace-/ namespace-1/' $file",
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
            run(&format!("touch a/b/namespace-notes && {setting} iptables-shim forget && ls a/b")),
            "namespace-notes\n"
        );
    });
}

/// Prints the name that this namespace's claim has.
const OWN_NAME: &str = "basename /run/iptables-shim/namespace-*-$(stat -Lc %i /proc/self/ns/net)-*";

#[test]
fn a_silent_clients_claim_outlasts_any_number_of_other_namespaces() {
    sandbox(|| {
        let pods = |count: usize| {
            let pod = "unshare --net sh -ec 'xtables-legacy-multi iptables -N A; iptables -V'";
            run(&format!("for _ in $(seq {count}); do {pod}; done"))
        };
        pods(40);
        reloaded_legacy_host();
        pods(260);
        decides(Legacy, "remembered");
    });
}

#[test]
fn it_removes_the_claims_of_ended_namespaces_and_earlier_boots_and_no_others() {
    sandbox(|| {
        run("mkdir /run/iptables-shim && mount -t ramfs -o mode=755 none /run/iptables-shim");
        Legacy.hint();
        run("cd /run/iptables-shim; boot=$(cut -c -8 /proc/sys/kernel/random/boot_id)
            touch -d 2001-01-01 $(seq -f namespace-%g-7-$boot 300) notes
            touch namespace-1-7-0therLXC unfinished-2; ls >/run/work/kept
            touch -d 2001-01-01 namespace-1-7-deadbeef namespace-1-7-unknown unfinished-1
            for taken in ns/net net/dev; do touch namespace-0-$(stat -Lc %i /proc/self/$taken)-$boot; done");
        reaches("iptables", Legacy);
        run(&format!("{OWN_NAME} | sort - kept >wanted; ls /run/iptables-shim | diff wanted -"));
    });
}
