//! `lock`, `conntrack`, `duplicates`, and `kernel` as far as a kernel that lacks nothing can show it.

use std::process::{Command, Stdio};

use super::*;

#[test]
fn the_holder_of_the_lock_is_named_and_not_those_who_wait() {
    sandbox(|| {
        healthy_node(Legacy);
        finds("lock", "ok");
        // It holds the lock until its input closes.
        let hold = || {
            Command::new("flock")
                .args(["/run/xtables.lock", "cat"])
                .stdin(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut holder = hold();
        eventually("the lock to be taken", || {
            !sh("flock -n /run/xtables.lock true").output().unwrap().status.success()
        });
        let mut waiter = hold();

        // `finds` would wait for the lock itself.
        let check = |prefix| {
            json(&format!("{prefix} {SHIM} doctor --format json --only lock"))["checks"][0].clone()
        };
        let found = check("");
        assert_eq!(found["status"], "fail");
        assert!(
            found["summary"]
                .as_str()
                .unwrap()
                .starts_with(&format!("process {} (flock) ", holder.id())),
            "{found}"
        );
        assert!(run(found["fix"].as_str().unwrap()).contains("flock /run/xtables.lock cat"));
        let from_container = check("unshare --pid --fork --mount-proc");
        assert!(from_container["summary"].as_str().unwrap().contains("outside this PID namespace"));

        holder.wait().unwrap();
        waiter.wait().unwrap();
        finds("lock", "ok");
    });
}

#[test]
fn a_conntrack_table_warns_over_nine_tenths_and_fails_when_full() {
    sandbox(|| {
        // The limit belongs to the whole machine, so files stand in for it. The VM tests fill a real table.
        run("mount -t tmpfs tmpfs /proc/sys/net/netfilter");
        finds("conntrack", "skip");
        for (count, max, status) in
            [(900, 1000, "ok"), (901, 1000, "warn"), (1000, 1000, "fail"), (5, 0, "ok")]
        {
            run(&format!(
                "cd /proc/sys/net/netfilter && echo {count} >nf_conntrack_count && echo {max} >nf_conntrack_max"
            ));
            let fix = finds("conntrack", status).fix;
            assert!(
                status == "ok" || fix.contains("sysctl -w net.netfilter.nf_conntrack_max=2000"),
                "{fix}"
            );
        }
    });
}

#[test]
fn hundreds_of_copies_of_a_rule_warn() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let copied = "-A log -i cni0 -m comment --comment \"the same\" -j ACCEPT\n";
        let different: String =
            (1..150).map(|port| format!("-A log -p tcp --dport {port}\n")).collect();
        backend.restore(
            "ip",
            "filter",
            &format!(":log -\n{copied}-A log -j DROP\n-A log -j DROP\n{different}"),
        );
        backend.restore("ip", "filter", &copied.repeat(98));
        finds("duplicates", "ok");
        // A rule's counters do not make it another rule.
        backend.restore("ip", "filter", &copied.replace("-j", "-c 5 5 -j").repeat(201));
        let Found { summary, fix } = advises("duplicates", "warn");
        assert_eq!(summary, format!("log in ip filter ({backend}) holds 300 copies of one rule"));
        assert!(run(&fix).contains("300 -A log -i cni0"));
    });
}

#[test]
fn a_whole_kernel_passes_for_every_role() {
    on_each_backend(|backend| {
        healthy_node(backend);
        backend.restore("ip6", "nat", ":KUBE-SVC-A -");
        for role in ["kubernetes", "docker"] {
            run(&format!("iptables-shim doctor --only kernel --strict --for {role} | grep '^ok '"));
        }
        finds_with(WITHOUT_NET_ADMIN, "kernel", "unknown");
    });
}

#[test]
fn a_lock_that_is_a_directory_is_made_a_file_again() {
    sandbox(|| {
        healthy_node(Legacy);
        run("rm /run/xtables.lock && mkdir /run/xtables.lock");
        sh("iptables -N MINE").assert().failure();
        let report = json("iptables-shim doctor --format json --only lock");
        assert_eq!(report["checks"][0]["status"], "fail");
        run(report["checks"][0]["fix"].as_str().unwrap());
        run("iptables -N MINE");
        has_no_problem();
    });
}
