//! What `doctor` finds of a container's own set-up: its lock, its commands, its settings and its mounts.

use super::*;

const IN_CONTAINER: &str = "container=oci";

#[test]
fn a_lock_that_all_can_read_warns_until_it_is_fixed() {
    on_each_backend(|backend| {
        healthy_node(backend);
        run("touch /run/xtables.lock; chmod 644 /run/xtables.lock");
        let on_host = "IPTABLES_SHIM_HOST_ROOT=/";
        if backend == Nft {
            finds_with(on_host, "lock", "skip");
            return;
        }
        run(&finds_with(on_host, "lock", "warn").fix);
        assert_eq!(run("stat -c %a /run/xtables.lock"), "640\n");
        finds_with(on_host, "lock", "ok");
    });
}

#[test]
fn the_fix_for_the_lock_names_the_hosts_path() {
    sandbox(|| {
        healthy_node(Legacy);
        let root = host_root(Legacy);
        run("install -D -m 644 /dev/null host/run/xtables.lock; install -m 644 /dev/null own.lock");
        let hosts = format!("{root} XTABLES_LOCKFILE=/run/work/host/run/xtables.lock");
        assert!(
            finds_with(&hosts, "lock", "warn").fix.ends_with("chmod o-rwx /run/xtables.lock\n")
        );
        finds_with(&format!("{root} XTABLES_LOCKFILE=/run/work/own.lock"), "lock", "ok");
    });
}

#[test]
fn a_lock_of_its_own_warns_only_in_the_hosts_network() {
    sandbox(|| {
        Legacy.real("iptables -t nat -N DOCKER_OUTPUT");
        finds_with(IN_CONTAINER, "privileges", "ok");
        Legacy.kubelet();
        finds_with(IN_CONTAINER, "privileges", "warn");

        // Neither the runtime's socket nor some other file in the lock's place makes it the host's.
        run("mkdir /run/containerd; touch volume; mount --bind volume /run/xtables.lock");
        finds_with(IN_CONTAINER, "privileges", "warn");
        // As in kind, the container is the node.
        run("umount /run/xtables.lock; mkdir /run/containerd/io.containerd.runtime.v2.task");
        finds_with(IN_CONTAINER, "privileges", "ok");
    });
}

#[test]
fn a_container_without_an_iptables_command_warns() {
    sandbox(|| {
        healthy_node(Nft);
        finds_with(IN_CONTAINER, "binaries", "ok");
        run("rm /usr/sbin/iptables");
        assert!(finds_with(IN_CONTAINER, "binaries", "warn").summary.contains("no `iptables`"));
    });
}

#[test]
fn a_mode_that_contradicts_the_host_is_a_finding() {
    on_each_backend(|backend| {
        let wrong = format!("IPTABLES_MODE={}", backend.other());
        finds_with(&wrong, "binaries", "ok");
        Backend::BOTH.into_iter().for_each(|backend| backend.rules(1));
        finds_with(&format!("{wrong} {}", host_root(backend)), "binaries", "warn");
        backend.kubelet();
        finds_with(&format!("IPTABLES_MODE={backend}"), "binaries", "ok");
        let fix = finds_with(&wrong, "binaries", "fail").fix;
        finds_with(&format!("export {wrong}\n{fix}"), "binaries", "ok");
    });
}

#[test]
fn a_warning_of_the_mode_does_not_hide_a_missing_binary() {
    sandbox(|| {
        Backend::BOTH.into_iter().for_each(|backend| backend.rules(1));
        let settings = format!("IPTABLES_MODE=legacy {}", host_root(Nft));
        let doctor = format!("{settings} iptables-shim doctor --only binaries");
        remove_binary(Legacy);
        sh(&doctor).assert().code(1);
    });
}

#[test]
fn a_binary_that_is_back_in_the_shims_place_warns_until_the_next_install() {
    sandbox(|| {
        healthy_node(Nft);
        run("iptables-shim install");
        finds("binaries", "ok");
        run(&format!("cp --remove-destination {} {}", Legacy.kept(), Legacy.binary()));
        assert!(fixes("binaries", "warn").summary.contains("an upgrade has put"));
        script("/usr/sbin/iptables", "exec iptables-legacy \"$@\"");
        assert!(finds("binaries", "warn").summary.contains("a wrapper has taken"));
    });
}

#[test]
fn a_file_that_is_not_mounted_is_unknown_and_not_absent() {
    sandbox(|| {
        healthy_node(Nft);
        run("nft add table inet firewalld; nft add chain inet firewalld filter_FORWARD_POLICIES");
        run("mkdir -p host/boot host/etc/firewalld empty");
        let root = "IPTABLES_SHIM_HOST_ROOT=/run/work/host";
        finds_with(root, "firewalld", "ok");
        finds_with(root, "version-skew", "skip");

        run("mount --bind empty host/boot");
        let summary = finds_with(root, "firewalld", "unknown").summary;
        assert!(summary.ends_with("/etc/firewalld/direct.xml is not mounted here"), "{summary}");
        finds_with(root, "version-skew", "unknown");
        finds_with(IN_CONTAINER, "firewalld", "unknown");
        run("mount --bind empty host/etc/firewalld");
        finds_with(root, "firewalld", "ok");
    });
}
