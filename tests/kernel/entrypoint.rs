//! `iptables-shim exec`.

use predicates::str::contains;

use crate::support::*;

#[test]
fn the_command_keeps_the_first_answer_and_is_the_same_process() {
    on_each_backend(|backend| {
        backend.rules(3);
        let hint = format!("{} iptables -t mangle -N KUBE-IPTABLES-HINT", backend.other().binary());
        reaches(
            &format!("IPTABLES_MODE=auto iptables-shim exec -- sh -c '{hint}; iptables $1' -"),
            backend,
        );
        run("exec iptables-shim exec sh -c \"test \\$\\$ = $$\"");
        sh("iptables-shim exec -- sh -c 'exit 42'").assert().code(42);
    });
}

#[test]
fn nothing_but_the_mode_changes_for_the_command() {
    sandbox(|| {
        Legacy.hint();
        let state = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
        for options in ["", "--wait 5"] {
            let exec = format!("{SHIM} exec {options} --");
            assert_eq!(
                run(&format!("env -i A='b c' {exec} /usr/bin/env")),
                "A=b c\nIPTABLES_MODE=legacy\n"
            );
            assert_eq!(
                run(&format!("trap '' PIPE; {exec} {state}")),
                run(&format!("trap '' PIPE; {state}"))
            );
            assert_eq!(run(&format!("{exec} ls /proc/self/fd")), run("ls /proc/self/fd"));
            assert_eq!(run(&format!("{exec} printf %s, --wait '' -- -h")), "--wait,,--,-h,");
        }
        reaches("IPTABLES_MODE=nft iptables-shim exec -- iptables", Nft);
    });
}

#[test]
fn a_restarted_container_finds_its_own_rules() {
    sandbox(|| {
        run("iptables-shim exec -- iptables -N MINE");
        Legacy.real("iptables -N DOCKER");
        run("iptables-shim exec -- iptables -X MINE");
    });
}

#[test]
fn it_waits_until_the_answer_is_no_guess() {
    sandbox(|| {
        reaches("iptables", Nft);
        let said = run("iptables-shim exec --wait 100 -- iptables --version 2>&1 &
            until ls -l /proc/$!/fd | grep -q signalfd; do sleep 0.05; done
            xtables-legacy-multi iptables -N DOCKER; wait");
        assert_eq!(said, Legacy.real("iptables --version"));
    });
}

#[test]
fn a_stray_chain_against_the_hosts_link_does_not_end_the_wait_and_polls_try_nothing() {
    sandbox(|| {
        Legacy.real("iptables -N STRAY");
        let said = run(&format!(
            "{} strace -qq -b execve -s 400 -o trace -e trace=sendto,ppoll iptables-shim exec --wait 100 -- iptables --version &
            until [ \"$(grep -cs ppoll trace)\" -ge 2 ]; do sleep 0.05; done 2>/dev/null
            xtables-nft-multi iptables -N DOCKER; wait",
            host_root(Nft)
        ));
        assert_eq!(said, Nft.real("iptables --version"));
        assert!(!run("cat trace").contains("NFT_MSG_NEWCHAIN"));
    });
}

#[test]
fn at_the_timeout_it_says_so_and_goes_on() {
    sandbox(|| {
        sh("iptables-shim exec --wait 0.3 -- printenv IPTABLES_MODE")
            .assert()
            .success()
            .stdout("nft\n")
            .stderr(contains("waited 0.3 s"));
    });
}

#[test]
fn as_pid_1_it_can_be_stopped_while_it_waits() {
    sandbox(|| {
        let status = run("unshare --pid --fork iptables-shim exec --wait 100 -- touch ran &
            until ls -l /proc/$(pgrep -P $!)/fd 2>/dev/null | grep -q signalfd; do sleep 0.05; done
            kill $(pgrep -P $!); wait $! || echo $?; ! test -e ran");
        assert_eq!(status, "143\n");
    });
}

#[test]
fn bad_input_is_refused() {
    sandbox(|| {
        for arguments in
            ["", "--", "--wait -- true", "--wait=-1 true", "--wait soon true", "--wait 1e30 true"]
        {
            sh(&format!("iptables-shim exec {arguments}")).assert().code(2);
        }
        sh("iptables-shim exec -- nowhere")
            .assert()
            .code(127)
            .stderr(contains("cannot run nowhere"));
        sh("iptables-shim exec -- /run").assert().code(126);
    });
}
