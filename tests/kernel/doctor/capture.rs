//! `capture`, and the commands that answer from its file. `finds` and `has_no_problem` also hold each
//! report of the other tests against a capture's.

use std::process::Output;

use predicates::prelude::*;
use predicates::str::contains;

use super::*;

/// A machine with no privilege, no network, no /proc, no iptables and a bad setting.
const ELSEWHERE: &str = "unshare --net --mount sh -ec 'cp /usr/sbin/iptables-shim /run/reader
    mount -t tmpfs tmpfs /proc; mount -t tmpfs tmpfs /usr/sbin
    IPTABLES_MODE=junk exec setpriv --bounding-set=-all /run/reader \"$@\"' -";

/// Where `a_capture_from_the_first_release_of_the_format_still_opens` leaves a new fixture.
const KEEP: &str = "SHIM_TEST_KEEP_CAPTURE";

fn output(script: &str) -> Output {
    sh(script).output().unwrap()
}

/// Each command says the same from a capture, elsewhere and after the host has changed, as it did live.
fn answers_as_the_host_did(options: &str, commands: &[(&str, i32)]) {
    let before = kernel_state();
    run(&format!("iptables-shim capture {options} node.tgz"));
    assert_eq!(kernel_state(), before);
    for (command, status) in commands {
        let live = output(&format!("iptables-shim {command}"));
        assert_eq!(live.status.code(), Some(*status), "{command}: {live:?}");
        assert_eq!(output(&format!("{ELSEWHERE} {command} --from node.tgz")), live, "{command}");
    }
}

fn pods() {
    run("sysctl -w net.ipv4.ip_forward=1");
    Peer::routed("calia", 0);
    Peer::routed("calib", 1);
}

#[test]
fn it_holds_the_chains_and_sets_that_doctor_never_reads() {
    on_each_backend(|backend| {
        pods();
        run("ipset create banned hash:ip && ipset add banned 10.1.1.9
             nft 'table ip kube-proxy {
                set closed { type inet_service; elements = { 81 }; }
                chain late { tcp dport @closed drop; tcp dport { 82, 83 } drop; }
                chain pass { type filter hook forward priority 0; ip daddr 10.1.1.8 jump late; }
             }'
             ip route add blackhole 10.7.0.0/16");
        backend.real("iptables -A FORWARD -p tcp --dport 84 -m set --match-set banned dst -j DROP");
        answers_as_the_host_did(
            "",
            &[
                ("trace 10.1.0.2 10.1.1.2:80", 0),
                ("trace --json 10.1.0.2 10.1.1.8:81", 1),
                ("trace 10.1.0.2 10.1.1.8:83", 1),
                ("trace 10.1.0.2 10.1.1.9:84", 1),
                ("trace --udp 10.1.0.2 10.7.0.1:53", 1),
                ("containers --json", 0),
            ],
        );
    });
}

#[test]
fn it_holds_what_doctor_reads_for_a_role() {
    sandbox(|| {
        healthy_node(Nft);
        answers_as_the_host_did("--for docker", &[("doctor --for docker --only kernel", 0)]);
    });
}

#[test]
fn visitors_go_in_only_on_request() {
    sandbox(|| {
        pods();
        run("nft 'table ip site {
                set seen { type ipv4_addr; flags dynamic; elements = { 10.1.0.77 }; }
                chain pass { type filter hook forward priority 0; ip saddr @seen drop; }
             }'");
        let trace = "trace 10.1.0.77 10.1.1.2:80";
        let names_the_visitor = || {
            let unpacked = output("gzip -dc node.tgz").stdout;
            unpacked.windows(4).any(|bytes| bytes == [10, 1, 0, 77])
        };
        answers_as_the_host_did("--visitors", &[(trace, 1)]);
        assert!(names_the_visitor());
        sh("iptables-shim capture node.tgz").assert().success().stdout(contains("--visitors"));
        assert!(!names_the_visitor());
        sh(&format!("iptables-shim {trace} --from node.tgz")).assert().code(3);
    });
}

#[test]
fn ipsets_of_visitors_and_ipsec_peers_are_left_out() {
    sandbox(|| {
        pods();
        run("ipset create trap hash:ip && ipset add trap 10.1.0.71
             ipset create timed hash:ip timeout 600 && ipset add timed 10.1.0.72
             ipset create fixed hash:ip && ipset add fixed 10.1.0.73
             ip xfrm policy add dst 10.9.0.2 dir out tmpl src 10.1.0.1 dst 10.1.0.74 proto esp mode tunnel");
        for set in ["trap", "timed", "fixed"] {
            Legacy.real(&format!("iptables -A FORWARD -m set --match-set {set} src -j DROP"));
        }
        let hosts_named = |options: &str| {
            run(&format!("iptables-shim capture {options} node.tgz"));
            let unpacked = output("gzip -dc node.tgz").stdout;
            let is_named = |&host: &u8| unpacked.windows(4).any(|bytes| bytes == [10, 1, 0, host]);
            Vec::from_iter((71..=74).filter(is_named))
        };
        Nft.real("iptables -A INPUT -j SET --add-set trap src");
        assert_eq!(hosts_named("--visitors"), [71, 72, 73]);
        assert_eq!(hosts_named(""), [73]);
        sh("iptables-shim trace --from node.tgz 10.1.0.71 10.1.1.2:80").assert().code(3);
        Nft.real("iptables -R INPUT 1 -j SET --add-set trap src --del-set timed src");
        assert!(!hosts_named("").contains(&71));
    });
}

#[test]
fn it_is_private_and_holds_no_secret() {
    sandbox(|| {
        healthy_node(Nft);
        private_etc();
        Peer::bridged("docker0", 0, 1);
        Peer::outside();
        let _dockerd = Daemon::start("dockerd", &["--http-proxy=u:hunter2@h", "--ip-masq=false"]);
        Peer::host("192.0.2.1").serve(80);
        run(r#"echo '{"proxies": {"http-proxy": "u:hunter2@h"}}' >/etc/docker/daemon.json
               ip xfrm policy add src 10.0.0.1 dst 10.0.0.2 dir out tmpl proto esp
               touch node.tgz; umask 0; PASSWORD=hunter2 iptables-shim capture --visitors node.tgz"#);
        assert_eq!(run("stat -c %a node.tgz"), "600\n");
        assert_eq!(run("tar -tzf node.tgz"), "manifest.json\nindex.json\nreplies\n");
        let unpacked = run("gzip -dc node.tgz");
        // IPsec's keys are in the reply to XFRM_MSG_GETSA. 21 is XFRM_MSG_GETPOLICY.
        assert!(
            unpacked.contains("netlink-xfrm dump 21") && !unpacked.contains("netlink-xfrm dump 18")
        );
        assert!(unpacked.contains("docker-setting") && !unpacked.contains("hunter2"));
        // The lists of sockets give each one's address in the kernel.
        let lists = run("cd /proc/self/net && cat tcp udp netlink");
        // They are all zeros for a caller that may not see them.
        let is_pointer = |word: &&str| word.len() == 16 && *word != "0".repeat(16);
        let pointers = Vec::from_iter(lists.split_whitespace().filter(is_pointer));
        assert!(unpacked.contains(":0050"), "the listener is missing");
        assert_eq!(pointers.iter().find(|pointer| unpacked.contains(**pointer)), None);
    });
}

#[test]
fn a_failure_leaves_the_earlier_file() {
    sandbox(|| {
        healthy_node(Nft);
        run("mkdir full && mount -t tmpfs -o size=4k tmpfs full && echo earlier >full/node.tgz");
        refuses("iptables-shim capture full/node.tgz", 1, "No space left");
        refuses(&format!("{WITHOUT_NET_ADMIN} {SHIM} capture full/node.tgz"), 4, "CAP_NET_ADMIN");
        assert_eq!(run("ls -A full; cat full/node.tgz"), "node.tgz\nearlier\n");
    });
}

#[test]
fn a_file_that_is_no_whole_capture_is_refused() {
    sandbox(|| {
        healthy_node(Nft);
        run("iptables-shim capture whole && head -c -1 whole >cut && iptables-save >text
             : >empty; tar -czf other text; tar -xzf whole
             truncate -s 1G replies; { tar -c manifest.json index.json replies || :; } | head -c 1M | gzip >bomb");
        for (file, cause) in [
            ("cut", "damaged or cut short"),
            ("text", "not a capture"),
            ("empty", "not a capture"),
            ("other", "not a capture"),
            ("/dev/zero", "not a capture"),
            ("bomb", "over the limit of 512 MiB"),
            (".", "Is a directory"),
        ] {
            for command in ["doctor", "containers", "trace 10.0.0.1 10.0.0.2:1"] {
                refuses(&format!("iptables-shim {command} --from {file}"), 2, cause);
            }
        }
    });
}

#[test]
fn a_read_that_the_file_lacks_is_unknown() {
    sandbox(|| {
        healthy_node(Nft);
        pods();
        Nft.real("iptables -P FORWARD DROP");
        run("iptables-shim capture whole && tar -xzf whole
             sed -i 's/netlink-route/another-key/g' index.json
             tar -czf lacking manifest.json index.json replies");
        sh("iptables-shim doctor --only forward-path --from lacking")
            .assert()
            .stdout(contains("unknown forward-path").and(contains("the capture does not hold")));
        sh("iptables-shim trace --from lacking 10.1.0.2 10.1.1.2:80")
            .assert()
            .code(3)
            .stdout(contains("unknown: the capture does not hold"));
    });
}

/// Never replace the fixture. A new format gets another beside it.
#[test]
fn a_capture_from_the_first_release_of_the_format_still_opens() {
    sandbox(|| {
        std::fs::write("old.tgz", include_bytes!("../fixtures/capture-v1.tgz")).unwrap();
        healthy_node(Nft);
        pods();
        Legacy.rules(3);
        Nft.real("iptables -A FORWARD -s 10.1.0.2 -m comment --comment planted -j DROP");
        run("iptables-shim capture new.tgz");
        if let Some(path) = std::env::var_os(KEEP) {
            std::fs::copy("new.tgz", path).unwrap();
        }
        if cfg!(any(target_endian = "big", target_pointer_width = "32")) {
            return refuses("iptables-shim doctor --from old.tgz", 2, "64-bit little-endian");
        }
        // A check that has since learnt to read more is unknown. None may contradict today's.
        let [old, new] = ["old.tgz", "new.tgz"].map(|file| {
            let checks = "split-rules,stale-hint,duplicates,forwarding,forward-path,flushed";
            json(&format!("iptables-shim doctor --format json --only {checks} --from {file}"))
        });
        assert_eq!([&old["backend"], &old["reason"]], ["nft", "kubelet"]);
        let old_checks = old["checks"].as_array().unwrap();
        for (old, new) in old_checks.iter().zip(new["checks"].as_array().unwrap()) {
            let is_lacking = old["summary"].as_str().unwrap().contains("capture does not hold");
            assert!(old["status"] == new["status"] || is_lacking, "{old} {new}");
        }
        let split = old_checks.iter().find(|check| check["id"] == "split-rules").unwrap();
        assert_eq!(split["status"], "warn", "{split}");
        // What trace learns to read later must be optional, or no earlier capture can be traced.
        sh("iptables-shim trace --from old.tgz 10.1.0.2 10.1.1.2:80")
            .assert()
            .code(1)
            .stdout(contains("planted"));
    });
}
