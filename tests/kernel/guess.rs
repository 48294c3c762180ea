//! The guess for a namespace whose rules say nothing. `tests/vm` has the kernels with half a backend.

use serde_json::json;

use crate::support::*;

const WITHOUT_NET_RAW: &str = "setpriv --bounding-set=-net_raw";

#[test]
fn an_empty_namespace_gets_nft_and_the_trial_leaves_nothing() {
    sandbox(|| {
        let generation = || run("nft --echo add table ip probe; nft delete table ip probe");
        let before = kernel_state();
        decides(Nft, "default");
        assert_eq!(kernel_state(), before);
        assert!(generation().contains("# new generation 2 "), "the trial committed something");
    });
}

/// The netlink requests of one call. /proc/modules is masked, since a loaded module is not tried.
fn requests(options: &str) -> String {
    run(&format!(
        "unshare --mount sh -c '! test -e /proc/modules || mount --bind /dev/null /proc/modules
            strace -qq -b execve -s 400 -o /dev/stdout -e trace=sendto,recvfrom {options} /usr/sbin/iptables --version || true'"
    ))
}

fn is_trial(line: &str) -> bool {
    line.starts_with("sendto") && line.contains("NFT_MSG_NEWCHAIN")
}

#[test]
fn the_trial_is_paid_once_and_only_for_a_guess() {
    sandbox(|| {
        let tries = || requests("").lines().any(is_trial);
        assert_eq!([tries(), tries()], [true, false]);
        forget();
        Nft.rules(1);
        assert!(!tries());
    });
}

#[test]
fn a_kernel_that_refuses_the_trial_gets_legacy() {
    sandbox(|| {
        let trace = requests("");
        let replies = trace.lines().take_while(|line| !is_trial(line));
        let nth = replies.filter(|line| line.starts_with("recvfrom")).count() + 1;
        forget();
        // The reply keeps its header, with the request's number, and its error becomes -ENOENT.
        let reply = trace.lines().filter(|line| line.starts_with("recvfrom")).nth(nth - 1).unwrap();
        let field = |name: &str| -> u32 {
            reply.split(name).nth(1).unwrap().split(',').next().unwrap().parse().unwrap()
        };
        let header = [
            &field("nlmsg_len=").to_ne_bytes()[..],
            &2_u16.to_ne_bytes(),
            &[0; 2],
            &field("nlmsg_seq=").to_ne_bytes(),
            &[0; 4],
            &(-libc::ENOENT).to_ne_bytes(),
        ];
        let bytes: String = header.concat().iter().map(|byte| format!("{byte:02x}")).collect();
        requests(&format!("-e inject=recvfrom:poke_exit=@arg2={bytes}:when={nth}"));
        decides(Legacy, "remembered");
    });
}

#[test]
fn no_trial_is_sent_while_packets_wait_in_a_queue() {
    sandbox(|| {
        use std::os::fd::AsRawFd;

        use iptables_shim::netfilter::netlink::{Message, push};
        use nix::sys::socket::{
            AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, send, socket,
        };

        // NFQNL_MSG_CONFIG with NFQNL_CFG_CMD_BIND and NFQNL_COPY_PACKET, for queue 0.
        let queue = socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkNetFilter,
        )
        .unwrap();
        let mut body = vec![0; 4];
        push(&mut body, 1, &[1, 0, 0, libc::AF_INET as u8]);
        push(&mut body, 2, &[0, 0, 0, 64, 2]);
        send(
            queue.as_raw_fd(),
            &Message { kind: 0x302, flags: 1, sequence: 1, body: &body }.to_bytes(),
            MsgFlags::empty(),
        )
        .unwrap();
        // With as many rules in each backend, the call must guess.
        Nft.real("iptables -A OUTPUT -p udp -j NFQUEUE");
        Legacy.rules(1);
        std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"x", "127.0.0.1:9").unwrap();
        for command in ["true", "iptables --version", "iptables-shim doctor || true"] {
            assert_eq!(
                run(&format!(
                    "{{ {command}; }} >/dev/null 2>&1; awk '{{ print $3 }}' /proc/net/netfilter/nfnetlink_queue"
                )),
                "1\n",
                "{command}"
            );
        }
    });
}

#[test]
fn a_lock_path_that_is_a_directory_rules_legacy_out() {
    sandbox(|| {
        run("mkdir /run/xtables.lock");
        let setting = host_root(Legacy);
        decides_with(setting, Nft, "default");
        run(&format!("{setting} iptables -A INPUT"));
        forget();
        Nft.real("iptables -F");
        decides_with(&format!("XTABLES_LOCKFILE=lock {setting}"), Legacy, "host-link");
    });
}

#[test]
fn an_empty_namespace_follows_the_hosts_link_and_so_do_its_siblings() {
    on_each_backend(|backend| {
        decides_with(host_root(backend), backend, "host-link");
        decides(backend, "remembered");
    });
}

#[test]
#[cfg(feature = "cli")]
fn neither_a_wrapper_on_the_host_nor_the_images_own_link_is_evidence() {
    sandbox(|| {
        let setting = host_root(Legacy);
        run(
            "touch host/usr/sbin/iptables-wrapper && ln -sfn iptables-wrapper host/usr/sbin/iptables",
        );
        decides_with(setting, Nft, "default");
        forget();
        relink("/usr/sbin/iptables", &Legacy.binary());
        assert_eq!(run("iptables-shim detect"), "nft\n");
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_caller_without_net_raw_is_not_sent_to_legacy() {
    sandbox(|| {
        let setting = host_root(Legacy);
        decides_with(setting, Legacy, "host-link");
        let caller = format!("{setting} {WITHOUT_NET_RAW}");
        let explained = json(&format!("{caller} iptables-shim explain --json"));
        assert_eq!(explained["passed_over"], json!({"backend": "legacy", "lacks": "CAP_NET_RAW"}));
        assert!(
            run(&format!("{caller} iptables-shim explain"))
                .contains("passed over legacy: it needs CAP_NET_RAW")
        );
        run(&format!("{caller} iptables -t nat -A OUTPUT -p tcp -j REDIRECT"));
        assert_eq!(Nft.rule_count(), 1);
        decides_with(setting, Nft, "remembered");
    });
}

#[test]
fn firewallds_flush_shows_which_iptables_the_host_has() {
    sandbox(|| {
        let guesses = |backend, reason| {
            forget();
            decides(backend, reason);
        };
        run("nft add table inet firewalld");
        // As a probe leaves them.
        for table in ["filter", "nat", "mangle", "raw"] {
            Legacy.real(&format!("iptables -t {table} -S"));
            guesses(Nft, "default");
        }
        Legacy.real("iptables -t security -F");
        guesses(Legacy, "firewalld");
        // In the middle of a reload, on each of firewalld's backends.
        run("nft 'add table inet firewalld_policy_drop; delete table inet firewalld'");
        guesses(Legacy, "firewalld");
        run("nft delete table inet firewalld_policy_drop");
        guesses(Nft, "default");
        Legacy.real("iptables -t mangle -P PREROUTING DROP");
        guesses(Legacy, "rule-count");
        Legacy.real("iptables -t mangle -P PREROUTING ACCEPT");
        run("nft 'add table inet firewalld; add table ip nat'");
        guesses(Nft, "default");
    });
}
