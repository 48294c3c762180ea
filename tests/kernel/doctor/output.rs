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
            checks.len() == 11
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
        assert!(fixes("split-rules", "warn").summary.contains(r"cni\u{1b}[2J\xff;>x"));
        fixes("ipv6-parity", "warn");
        run("! test -e x");
    });
}
