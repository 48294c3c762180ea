//! The report as a whole.

use predicates::prelude::*;
use predicates::str::{contains, starts_with};

use super::*;

#[test]
fn a_healthy_node_has_no_problem_even_without_a_path() {
    on_each_backend(|backend| {
        healthy_node(backend);
        sh(&format!("env -i {SHIM} doctor")).assert().success().stderr("");
        let report = json("iptables-shim doctor --format json");
        let checks = report["checks"].as_array().unwrap();
        assert!(
            checks.len() == 19
                && checks.iter().all(|check| check["status"] == "ok" || check["status"] == "skip"),
            "{report:#}"
        );
        assert_eq!([&report["backend"], &report["reason"]], [&backend.to_string(), "kubelet"]);
        run("! test -e /run/iptables-shim");
    });
}

#[test]
fn the_status_tells_warnings_failures_and_blindness_apart() {
    sandbox(|| {
        healthy_node(Nft);
        Legacy.rules(1);
        sh("iptables-shim doctor").assert().code(0).stdout(starts_with("warn    split-rules: "));
        run("sysctl -w net.ipv4.ip_forward=0");
        sh("iptables-shim doctor").assert().code(1).stdout(starts_with("fail    forwarding: "));
        sh(&format!("{WITHOUT_NET_ADMIN} iptables-shim doctor")).assert().code(2);
        finds_with(WITHOUT_NET_ADMIN, "split-rules", "unknown");
    });
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    sandbox(|| {
        let on_terminal =
            |setting: &str| run(&format!("{setting} script -qc 'iptables-shim doctor' /dev/null"));
        assert!(on_terminal("").contains("\x1b[32mok"));
        assert!(
            !on_terminal("NO_COLOR=1").contains('\x1b')
                && !run("iptables-shim doctor").contains('\x1b')
        );
    });
}

#[test]
fn metrics_have_a_series_for_each_status() {
    sandbox(|| {
        Legacy.kubelet();
        run("sysctl -w net.ipv4.ip_forward=0");
        let series = contains("iptables_shim_check{id=\"forwarding\",status=\"fail\"} 1\n")
            .and(contains("iptables_shim_check{id=\"forwarding\",status=\"ok\"} 0\n"))
            .and(contains("iptables_shim_backend_info{backend=\"legacy\",reason=\"kubelet\"} 1\n"));
        sh("iptables-shim doctor --format prometheus").assert().code(1).stdout(series);
    });
}

#[test]
fn names_from_the_kernel_stay_text() {
    sandbox(|| {
        healthy_node(Nft);
        run(r#"name=$(printf 'cni\033[2J\377;>x')
            xtables-legacy-multi iptables -N "$name" && xtables-legacy-multi iptables -A "$name"
            ip link add "$name" type bridge && xtables-nft-multi iptables -A FORWARD -i "$name" -j ACCEPT
            xtables-nft-multi ip6tables -P FORWARD DROP && sysctl -w net.ipv6.conf.all.forwarding=1"#);
        for format in ["text", "json", "prometheus"] {
            let output =
                sh(&format!("iptables-shim doctor --format {format}")).output().unwrap().stdout;
            assert!(
                output.iter().all(|&byte| byte == b'\n' || (b' '..=b'~').contains(&byte)),
                "{format}"
            );
        }
        assert!(finds("split-rules", "warn").summary.contains(r"cni\u{1b}[2J\xff;>x"));
        advises("ipv6-parity", "warn");
        run("! test -e x");
    });
}

#[test]
fn checks_can_be_chosen_and_a_warning_made_to_fail() {
    sandbox(|| {
        Nft.kubelet();
        Legacy.rules(2);
        run("sysctl -w net.ipv4.ip_forward=0");
        for (options, status) in [
            ("", 1),
            ("--skip forwarding", 0),
            ("--only split-rules,lock", 0),
            ("--only split-rules --strict", 1),
            ("--strict --skip split-rules --skip forwarding", 0),
        ] {
            sh(&format!("iptables-shim doctor {options}")).assert().code(status);
        }
        let report =
            json("iptables-shim doctor --format json --only lock,kernel,flushed --skip flushed");
        let ids: Vec<_> =
            report["checks"].as_array().unwrap().iter().map(|check| &check["id"]).collect();
        assert_eq!(ids, ["kernel", "lock"]);
        for option in ["--only", "--skip"] {
            let lists_the_ids = contains("'nonsense'").and(contains("binaries, version-skew"));
            sh(&format!("iptables-shim doctor {option} lock,nonsense"))
                .assert()
                .code(2)
                .stdout("")
                .stderr(lists_the_ids);
        }
    });
}

#[test]
fn a_bare_machine_is_checked_for_what_it_will_run() {
    sandbox(|| {
        run("sysctl -w net.ipv4.ip_forward=0");
        has_no_problem();
        sh("iptables-shim doctor --for docker --strict")
            .assert()
            .success()
            .stdout(contains("that Docker needs"));
        sh("iptables-shim doctor --for kubernetes")
            .assert()
            .code(1)
            .stdout(starts_with("fail    forwarding: "));
        run("sysctl -w net.ipv4.ip_forward=1
             nft 'table inet filter { chain forward { type filter hook forward priority 0; policy drop; }; }'");
        let path = |role| {
            json(&format!("iptables-shim doctor --format json --only forward-path --for {role}"))["checks"][0].clone()
        };
        assert_eq!([&path("docker")["status"], &path("kubernetes")["status"]], ["warn"; 2]);
    });
}
