//! The caller cannot tell the shim from the real binary, and the host cannot tell that it probed.

use predicates::str::contains;

use crate::support::*;

#[test]
fn a_first_call_that_restores_gets_its_stdin() {
    on_each_backend(|backend| {
        backend.hint();
        sh("iptables-restore --noflush")
            .write_stdin("*filter\n-A INPUT -s 192.0.2.7 -j DROP\nCOMMIT\n")
            .assert()
            .success();
        assert!(backend.saved().contains("192.0.2.7"));
        assert_eq!(backend.other().rule_count(), 0);
    });
}

#[test]
fn output_and_status_are_the_real_binarys() {
    on_each_backend(|backend| {
        backend.hint();
        for arguments in
            ["-S", "-C INPUT -j DROP", "--no-such-flag", "-t nosuch -L", "--help", "install", ""]
        {
            let [got, wanted] = ["", &backend.binary()]
                .map(|real| sh(&format!("{real} iptables {arguments}")).output().unwrap());
            assert_eq!(got, wanted, "iptables {arguments}");
        }
    });
}

/// Puts a copy of the machine's own `program` in the real binary's place.
fn stand_in(program: &str) {
    Nft.hint();
    run(&format!("cp \"$(command -v {program})\" {}", Nft.binary()));
}

#[test]
fn arguments_environment_signals_and_pid_are_inherited_exactly() {
    sandbox(|| {
        stand_in("grep");
        for pipe in ["--ignore-signal=PIPE", "--default-signal=PIPE"] {
            let inherited = |program: &str| {
                run(&format!(
                    r#"odd=$(printf 'caf\351 $(x)')
                    bash -c 'exec -a odd/iptables env -i {pipe} --block-signal=USR1 A="$1" B= {program} -ah -e "^Sig[IB]" -e caf -e "$1" -e "" /proc/self/environ /proc/self/cmdline' - "$odd" | cat -v
                    env {pipe} --block-signal=USR1 {program} '^Sig[IB]' /proc/self/status
                    sh -c 'exec {program} -c "^Pid:.$$\$" /proc/self/status'"#
                ))
            };
            let got = inherited("/usr/sbin/iptables");
            assert!(
                got.contains("cafM-i $(x)") && got.contains("SigBlk") && got.ends_with("\n1\n"),
                "{got}"
            );
            assert_eq!(got, inherited(&Nft.binary()).replace(&Nft.binary(), "/usr/sbin/iptables"));
        }
    });
}

#[test]
fn descriptors_are_neither_leaked_nor_reopened() {
    sandbox(|| {
        Legacy.rules(3);
        stand_in("bash");
        let list = r#"-c 'for fd in {0..9}; do [ -e /proc/$$/fd/$fd ] && open+=" $fd"; done; echo $open >&7'"#;
        for settings in ["", "IPTABLES_SHIM_DEBUG=1", "IPTABLES_SHIM_PIN=1"] {
            assert_eq!(
                run(&format!("{settings} iptables {list} 7>&1 <&- >&- 2>&-")),
                "7\n",
                "{settings}"
            );
        }
    });
}

#[test]
fn concurrent_first_calls_all_succeed() {
    on_each_backend(|backend| {
        backend.rules(3);
        let said = run(
            "for call in $(seq 64); do { iptables --version 2>&1 || echo failed; } & done; wait",
        );
        assert_eq!(said, backend.real("iptables --version").repeat(64));
    });
}

#[test]
fn it_needs_nothing_writable_and_no_environment() {
    on_each_backend(|backend| {
        backend.hint();
        make_read_only("/usr/sbin");
        make_read_only("/run");
        reaches("env -i /usr/sbin/iptables", backend);
    });
}

#[test]
fn probing_leaves_the_kernel_as_it_was() {
    on_each_backend(|backend| {
        backend.rules(2);
        let before = kernel_state();
        decides(backend, "rule-count");
        assert_eq!(kernel_state(), before);
    });
}

#[test]
fn it_does_not_wait_for_the_xtables_lock() {
    sandbox(|| {
        Legacy.hint();
        reaches("flock /run/xtables.lock iptables", Legacy);
    });
}

#[test]
fn it_starts_no_other_process() {
    sandbox(|| {
        Legacy.rules(12);
        Nft.rules(11);
        let trace =
            run("strace -f -qq -e trace=process -o trace iptables --version >/dev/null; cat trace");
        let calls: Vec<_> = trace
            .lines()
            .filter_map(|line| line.split('(').next()?.split(' ').next_back())
            .collect();
        assert_eq!(calls, ["execve", "execve", "exit_group"], "{trace}");
    });
}

#[test]
fn debug_prints_one_line() {
    sandbox(|| {
        Legacy.real("iptables -N DOCKER");
        let line = format!(
            "iptables-shim: backend=legacy reason=host-daemon binary={}\n",
            Legacy.binary()
        );
        sh("IPTABLES_SHIM_DEBUG=1 iptables --version")
            .assert()
            .success()
            .stderr(line)
            .stdout(contains("legacy"));
    });
}

/// dockerd reads both streams from one pipe, and takes any output for a failure.
#[test]
fn a_move_is_silent_where_stdout_and_stderr_are_one_pipe() {
    sandbox(|| {
        Nft.rules(1);
        reaches("iptables", Nft);
        Legacy.kubelet();
        assert_eq!(run("iptables -A INPUT -j ACCEPT 2>&1"), "");
        assert_eq!(Legacy.rule_count(), 1);
    });
}
