//! The wrapper fails open, and keeps the host from an image's reach.

use predicates::str::contains;
use serde_json::json;

use super::bundle::*;
use crate::support::*;

#[test]
#[ignore = "needs root, for crun"]
fn the_runtime_gets_the_same_process_arguments_and_environment() {
    sandbox(|| {
        node(Nft);
        Bundle::new(Legacy, BAN).write();
        relink("/usr/sbin/iptables-shim-runc", SHIM);
        let report = "echo $$; printf '<%s>' \"$@\"; env; ls /proc/$$/fd; grep ^Sig[BI] /proc/self/status; exit 9";
        script("fake/runc", report);
        for command in ["create --bundle app ''", "exec app 'a b'", "--version"] {
            let said = run(&format!(
                r#"export PATH=$PWD/fake:$PATH; trap '' USR1
                for program in runc iptables-shim-runc; do
                    sh -c 'echo $$; exec "$@"' - $program {command} 7</dev/null >said || echo $? >>said
                    [ "$(head -n 2 said | uniq | wc -l)" = 1 ]; tail -n +3 said >$program.said
                done; diff runc.said iptables-shim-runc.said; tail -n 1 said"#
            ));
            assert_eq!(said, "9\n");
        }
        assert!(config_text().contains("/.iptables-shim"));
        refuses(
            "mv /usr/sbin/iptables-shim-runc .; chmod u+s iptables-shim-runc; setpriv --ruid=7 ./iptables-shim-runc",
            126,
            "set-uid",
        );
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_fault_reaches_the_log_and_the_container_starts() {
    sandbox(|| {
        node(Nft);
        let bundle = Bundle::new(Legacy, BAN);
        run("mkdir -m 777 /run/iptables-shim-runtime");
        bundle.is_left_alone("not root's alone");
        run("chmod 755 /run/iptables-shim-runtime");
        run("mount -t tmpfs -o size=4k,mode=755 tmpfs /run/iptables-shim-runtime");
        bundle.is_left_alone("No space left");
        // Without a file for it, the runtime's log is stderr.
        let without_log = format!("{WRAPPER} {FLAGS} run --bundle app app");
        sh(&without_log).assert().success().stderr(contains("No space left"));
        run("umount /run/iptables-shim-runtime");

        run("mount --bind app/config.json app/config.json");
        bundle.is_left_alone("config.json");
        run("umount app/config.json");
        bundle.set("process/env", 7.into()).would_be_left_alone("is not understood");
        ban_is_only_in(Legacy);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn whichever_system_call_fails_the_runtime_gets_a_whole_bundle() {
    sandbox(|| {
        node(Nft);
        // The variable makes the wrapper probe the host.
        let bundle = Bundle::new(Legacy, BAN).variable("IPTABLES_MODE=nft");
        script("fake/crun", "echo started");
        let calls = "read write /^rename /^mkdir /^symlink fsync fchown fchmod lgetxattr \
            /^readlink pread64 /^statfs socket /^send /^clone";
        for call in calls.split_whitespace() {
            let before = bundle.write();
            run("rm -rf /run/iptables-shim-runtime");
            let inject = format!("--detach-on=execve -e inject={call}:error=EIO");
            let strace = format!("strace -f -qq -o trace -E PATH=/run/work/fake {inject}");
            start_with(&strace).success().stdout("started\n");
            run("grep -q INJECTED trace");
            let is_whole = json("cat app/config.json")["mounts"][0]["source"] == "iptables-shim";
            assert!(is_whole || config_text() == before, "{call}");
            assert_eq!(run("ls -A app"), "config.json\nrootfs\n", "{call}");
        }
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_lock_that_is_a_directory_costs_only_the_lock() {
    sandbox(|| {
        node(Nft);
        run("rm -f /run/xtables.lock; mkdir /run/xtables.lock");
        Bundle::new(Legacy, &format!("{BAN}; exit 7")).write();
        start().code(7);
        assert!(log().contains("lacks the host's lock"), "{}", log());
        ban_is_only_in(Nft);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn no_mount_reaches_the_host() {
    sandbox(|| {
        node(Nft);
        run("mkdir shared; mount -t tmpfs tmpfs shared; mount --make-rshared /");
        let before = run("cat /proc/self/mountinfo");
        let bundle =
            || Bundle::new(Nft, "iptables -V").set("linux/rootfsPropagation", "rshared".into());
        // Kubernetes calls these mounts Bidirectional.
        bundle().bind("/usr/sbin", "/usr/sbin", "rshared").is_left_alone("mount of its own");
        bundle().bind("/usr/sbin", "/sbin", "rshared").is_left_alone("mount of its own");
        assert_eq!(run("cat /proc/self/mountinfo"), before);
        let make_old = "sed -i s/XTABLES_LOCKFILE/XTABLES_UNHEEDED/ usr/sbin/xtables-legacy-multi";
        bundle().change_image(make_old).bind("/run/work/shared", "/run", "rshared").runs();
        assert_eq!(run("grep -E 'shim|xtables' /proc/self/mountinfo || true"), "");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn no_link_brings_a_file_of_the_hosts_into_the_container() {
    sandbox(|| {
        node(Nft);
        run("mkdir secret; cp /usr/sbin/xtables-legacy-multi secret/");
        let out = "../../../../secret/xtables-legacy-multi";
        for target in ["/run/work/secret/xtables-legacy-multi", out] {
            let link = format!("ln -sf {target} usr/sbin/xtables-legacy-multi");
            let mounts = Bundle::new(Nft, "cat /proc/self/mountinfo").change_image(&link).runs();
            assert!(mounts.contains("xtables-nft-multi") && !mounts.contains("secret"), "{mounts}");
        }
        // Opening a FIFO would wait for ever.
        let fifo = "rm usr/sbin/xtables-legacy-multi; mkfifo usr/sbin/xtables-legacy-multi";
        Bundle::new(Nft, BAN).change_image(fifo).runs();
        let top = "ln -s /run/work/secret .iptables-shim";
        Bundle::new(Nft, BAN).change_image(top).is_left_alone("mount point");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn sys_admin_can_write_nothing_that_the_host_or_a_confined_container_runs() {
    sandbox(|| {
        node(Nft);
        let with_sys_admin =
            |bundle: Bundle| bundle.capabilities(&["NET_ADMIN", "NET_RAW", "SYS_ADMIN"]);
        let sums =
            format!("cksum {SHIM} /usr/sbin/xtables-* /run/iptables-shim-runtime/confined/shim-*");
        Bundle::new(Legacy, BAN).runs();
        let before = run(&sums);
        let shim = "/.iptables-shim/iptables-shim";
        let overwrite = format!("mount -o remount,bind,rw {shim}; echo damaged >{shim}");
        with_sys_admin(Bundle::new(Legacy, &overwrite)).runs();
        assert_eq!(run(&sums), before);
        // The next such container gets a whole copy.
        with_sys_admin(Bundle::new(Legacy, BAN)).runs();
        ban_is_only_in(Nft);

        let lacking =
            with_sys_admin(Bundle::new(Legacy, "iptables -V")).change_image("rm usr/sbin/*nft*");
        lacking.is_left_alone("SYS_ADMIN");
        let every_device = json!({ "devices": [{ "allow": true, "access": "rwm" }] });
        assert!(lacking.set("linux/resources", every_device).runs().ends_with(Nft.label()));
        assert!(
            config_text().contains("/privileged/shim-") && !config_text().contains("/sys-admin/")
        );
    });
}
