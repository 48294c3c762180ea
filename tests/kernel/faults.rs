//! A caller with CAP_NET_ADMIN gets the right backend or status 4, whichever system call fails.

use std::process::Output;

use crate::cache::reloaded_legacy_host;
use crate::support::*;

const CALL: &str = "/usr/sbin/iptables --version";

const ERRORS: [&str; 8] =
    ["ENOMEM", "EMFILE", "ENOBUFS", "EINTR", "EAGAIN", "ENOSPC", "EPERM", "ENOSYS"];

/// The first system call that is the shim's own opens the cache.
const START: &str = "/dev/shm";

/// Fails each system call of `command` in turn. The shim must get past one that fails once. It may
/// stop at one that keeps failing, but only if the answer depends on it. `reset` puts the cache
/// back as the scene has it.
fn survives_each_fault(command: &str, backend: Backend, reset: fn()) {
    let is_right = |output: &Output| {
        output.stdout.ends_with(backend.label().as_bytes()) && output.stderr.is_empty()
    };
    reset();
    let calls = strace::calls(command, START);
    let has_cache = !calls.iter().any(|call| call.name == "linkat");
    let mut stops = 0;
    for (index, call) in calls.iter().enumerate() {
        // The calls share out the errors, unless each is to get all of them.
        let shared = |offset: usize| ERRORS[(index + offset) % ERRORS.len()];
        let count =
            if std::env::var_os("SHIM_TEST_EVERY_FAULT").is_some() { ERRORS.len() } else { 1 };
        for errno in (0..count).map(shared) {
            reset();
            let output = call.tamper(command, &format!("error={errno}"), false);
            assert!(is_right(&output), "{errno} once at {call:?}: {output:?}");
        }
        reset();
        let output = call.tamper(command, &format!("error={}", shared(3)), true);
        let only_writes_the_cache = ["mkdir", "fchmod", "write", "link", "unlink", "close"]
            .iter()
            .any(|name| call.name.starts_with(name));
        let only_asks_the_kernel = ["sendto", "recvfrom"].contains(&call.name.as_str());
        let may_stop = !(only_writes_the_cache || has_cache && only_asks_the_kernel);
        let stopped =
            output.status.code() == Some(4) && output.stderr.starts_with(b"iptables-shim: cannot ");
        assert!(
            is_right(&output) || may_stop && stopped,
            "{} from {call:?} on: {output:?}",
            shared(3)
        );
        stops += usize::from(stopped);
    }
    assert!(stops > 0, "no fault reached the shim");
}

/// A prefix that runs a command under a seccomp filter which allows only these socket families.
fn confined_to(families: &str) -> String {
    std::fs::write("confine.c", include_str!("fixtures/socket-families.c")).unwrap();
    run(&format!("cc -DFAMILIES={families} -o confine confine.c"));
    "/run/work/confine".into()
}

#[test]
fn while_finding_a_legacy_hint() {
    sandbox(|| {
        Legacy.hint();
        Nft.rules(5);
        survives_each_fault(CALL, Legacy, forget);
    });
}

#[test]
fn while_finding_an_nft_hint() {
    sandbox(|| {
        Nft.hint();
        Legacy.rules(5);
        survives_each_fault(CALL, Nft, forget);
    });
}

#[test]
fn while_counting() {
    sandbox(|| {
        Legacy.rules(5);
        Nft.rules(6);
        survives_each_fault(CALL, Nft, || {
            forget();
            std::fs::create_dir("/run/iptables-shim").unwrap();
        });
    });
}

#[test]
fn while_reading_the_cache() {
    sandbox(|| {
        reloaded_legacy_host();
        survives_each_fault(CALL, Legacy, || {});
    });
}

#[test]
fn while_following_the_hosts_link() {
    sandbox(|| {
        Legacy.rules(1);
        Nft.rules(2);
        survives_each_fault(&format!("-E {} {CALL}", host_root(Legacy)), Legacy, forget);
    });
}

/// As systemd's `RestrictAddressFamilies` does. The real iptables-legacy works under it.
#[test]
fn a_caller_that_may_open_neither_netlink_nor_ipv6_sockets_uses_legacy() {
    sandbox(|| {
        let confined = confined_to("AF_UNIX,AF_INET");
        decides_with(&confined, Legacy, "kernel");
        // Others may have rules in the backend that it cannot see, so it steers nobody.
        run("! ls /run/iptables-shim/namespace-*");
        Legacy.kubelet();
        decides_with(&confined, Legacy, "kubelet");
        run(&format!("{confined} iptables -A INPUT -j ACCEPT"));
        assert_eq!(Legacy.rule_count(), 1);
        #[cfg(feature = "cli")]
        {
            let explained = json(&format!("{confined} iptables-shim explain --json"));
            assert!(explained["backends"]["nft"]["rules"].is_null(), "{explained}");
            refuses(&format!("{confined} iptables-shim pin"), 1, "not certain");
        }
    });
}

#[test]
fn a_caller_that_may_open_only_netlink_sockets_uses_nft() {
    sandbox(|| {
        let setting = host_root(Legacy);
        Legacy.real("iptables -S");
        decides_with(&format!("{setting} {}", confined_to("AF_NETLINK")), Nft, "default");
    });
}

/// qemu-user refuses the protocol, though the kernel has it.
#[test]
#[cfg(feature = "cli")]
fn a_refused_netlink_protocol_is_not_shown_as_an_empty_nft() {
    sandbox(|| {
        Nft.kubelet();
        let calls = strace::calls("iptables-shim explain --json", START);
        let socket = calls.iter().find(|call| call.line.contains("NETLINK_NETFILTER")).unwrap();
        let output = socket.tamper("iptables-shim explain --json", "error=EPROTONOSUPPORT", true);
        let explained: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(4), "{explained}");
        let nft = &explained["backends"]["nft"];
        assert!(nft["rules"].is_null() && nft["error"].is_string(), "{explained}");
    });
}

/// As a seccomp filter does. Such a caller may still be able to write rules, so it gets no guess.
#[test]
fn a_socket_that_fails_in_another_way_stops_the_call_unless_the_cache_knows() {
    on_each_backend(|backend| {
        backend.hint();
        backend.other().rules(5);
        for family in ["AF_NETLINK", "AF_INET,"] {
            forget();
            let calls = strace::calls(CALL, START);
            let socket = calls
                .iter()
                .find(|call| call.name == "socket" && call.line.contains(family))
                .unwrap();
            for errno in ["EPERM", "ENOSYS"] {
                forget();
                let output = socket.tamper(CALL, &format!("error={errno}"), true);
                assert_eq!(output.status.code(), Some(4), "{family} {errno}: {output:?}");
            }
        }
        reaches("iptables", backend);
        // Every netlink request fails, while the socket that names the namespace still works.
        let blind = format!(
            "strace -qq -b execve -o /dev/null -e inject=sendto:error=EPERM {CALL} || true"
        );
        assert!(run(&blind).ends_with(backend.label()));
    });
}

#[test]
fn without_proc_it_says_so() {
    sandbox(|| {
        Legacy.hint();
        run("mount -t tmpfs tmpfs /proc");
        refuses("iptables -S", 4, "/proc is not mounted");
        reaches("IPTABLES_MODE=legacy iptables", Legacy);
    });
}

#[test]
fn without_sys_it_is_still_right() {
    on_each_backend(|backend| {
        backend.hint();
        run("mount -t tmpfs tmpfs /sys");
        decides(backend, "kubelet");
    });
}

#[test]
fn a_table_past_the_limit_is_refused_unread() {
    sandbox(|| {
        Legacy.hint();
        let calls = strace::calls(CALL, START);
        // No kernel holds such a table, so the reply is rewritten: 9 entries in 0x7f7f7f7f bytes.
        let reply = format!(
            "{}{}7f7f7f7f",
            "00".repeat(76),
            if cfg!(target_endian = "little") { "09000000" } else { "00000009" }
        );
        let info = calls.iter().find(|call| call.line.contains("GET_INFO")).unwrap();
        forget();
        let output = info.tamper(CALL, &format!("poke_exit=@arg4={reply}"), true);
        assert_eq!(output.status.code(), Some(4), "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("over the limit of 536870912"),
            "{output:?}"
        );
    });
}
