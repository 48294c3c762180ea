//! Containers that need nothing, and those that the shim would break.

use serde_json::json;

use super::bundle::*;
use crate::support::*;

#[test]
#[ignore = "needs root, for crun"]
fn a_container_that_needs_nothing_gets_nothing() {
    sandbox(|| {
        node(Nft);
        Bundle::new(Legacy, ":").capabilities(&["NET_RAW"]).is_left_alone("");
        Bundle::new(Legacy, ":").change_image("rm usr/sbin/*").is_left_alone("");
        Bundle::new(Legacy, &format!("{BAN}; iptables-legacy -S | grep -q {BANNED}"))
            .own_network()
            .is_left_alone("");
        let install = format!("cp {SHIM} usr/sbin; chroot . {SHIM} install");
        Bundle::new(Legacy, BAN).change_image(&install).is_left_alone("");
        Bundle::new(Legacy, ":")
            .bind(SHIM, "/.iptables-shim/iptables-shim", "ro")
            .is_left_alone("");
        ban_is_only_in(Nft);
        assert_eq!(run("ls /run | grep runtime || true"), "");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn an_opt_out_also_undoes_an_earlier_edit() {
    sandbox(|| {
        node(Nft);
        Bundle::new(Legacy, BAN).variable("IPTABLES_SHIM_INJECT=0").is_left_alone("opted out");
        let annotations = json!({ "iptables-shim.io/inject": "false" });
        Bundle::new(Legacy, BAN).set("annotations", annotations.clone()).is_left_alone("opted out");
        ban_is_only_in(Legacy);

        let bundle = Bundle::new(Legacy, "iptables -V");
        assert!(bundle.runs().ends_with(Nft.label()));
        let edited = Bundle { config: json("cat app/config.json") };
        edited.set("annotations", annotations).write();
        start().success().stdout(predicates::str::ends_with(Legacy.label()));
        assert_eq!(json("cat app/config.json")["mounts"], bundle.config["mounts"]);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn file_capabilities_keep_working() {
    sandbox(|| {
        node(Nft);
        Bundle::new(Nft, BAN)
            .change_image("setcap cap_net_admin+eip usr/sbin/xtables-nft-multi")
            .set("process/user", json!({ "uid": 65534, "gid": 65534 }))
            .is_left_alone("xtables-nft-multi has file capabilities");
        ban_is_only_in(Nft);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn an_image_in_which_the_shim_would_fail_keeps_working() {
    sandbox(|| {
        node(Nft);
        let bundle = || Bundle::new(Legacy, BAN);
        bundle().change_image("chmod g+w .").is_left_alone("others can write it");
        bundle().change_image("chown 7 .").is_left_alone("is not root's");
        bundle().change_image(": >.iptables-shim").is_left_alone("mount point");
        for entry in ["IPTABLES_MODE=detect", "IPTABLES_MODE=legacy", "IPTABLES_SHIM_BIN_DIR=/x"] {
            bundle().variable(entry).is_left_alone(entry.split_once('=').unwrap().0);
        }
        let unpackaged = "cd usr/sbin; rm iptables; mv xtables-legacy-multi iptables; rm xtables-*";
        bundle().change_image(unpackaged).is_left_alone("multi binary");
        ban_is_only_in(Legacy);

        bundle().set("mounts", json!([])).would_be_left_alone("no /proc");
        bundle().set("linux/namespaces", json!([])).would_be_left_alone("no mount namespace");
        let on_read_only_disk = bundle();
        run("mount --bind -o ro app/rootfs app/rootfs");
        on_read_only_disk.is_left_alone("mount point");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn an_entry_script_may_upgrade_iptables() {
    sandbox(|| {
        node(Nft);
        let bundle = Bundle::new(Legacy, "").set("process/args", json!(["/entry"]));
        script("app/rootfs/entry", "apk add iptables");
        script("app/rootfs/usr/bin/apk", "exec busybox rm /usr/sbin/xtables-nft-multi");
        bundle.is_left_alone("upgrades iptables");

        run("mkdir app/rootfs/srv; mv app/rootfs/entry app/rootfs/srv/");
        run(
            "mkdir -p volume/..data; cp app/rootfs/srv/entry volume/..data; ln -s ..data/entry volume/",
        );
        script("app/rootfs/usr/bin/apk", "");
        let mut bundle = bundle.bind("/run/work/volume", "/map", "ro");
        bundle = bundle.bind("/run/work/volume/entry", "/usr/bin/single", "ro");
        for (directory, command) in [
            ("/srv", json!(["./entry"])),
            ("/srv", json!(["sh", "entry"])),
            ("/", json!(["sh", "-c", "cd srv && ./entry; true"])),
            ("/", json!(["/map/entry"])),
            ("/map", json!(["./entry"])),
            ("/", json!(["single"])),
        ] {
            bundle = bundle.set("process/cwd", directory.into()).set("process/args", command);
            bundle.is_left_alone("upgrades iptables");
        }
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_container_that_cannot_use_legacy_stays_on_nft() {
    sandbox(|| {
        node(Legacy);
        Bundle::new(Nft, BAN).capabilities(&["NET_ADMIN"]).is_left_alone("needs NET_RAW");
        let both = json!(["CAP_NET_ADMIN", "CAP_NET_RAW"]);
        Bundle::new(Nft, "iptables-save")
            .set("process/user", json!({ "uid": 65534, "gid": 65534 }))
            .set("process/capabilities/inheritable", both.clone())
            .set("process/capabilities/ambient", both)
            .is_left_alone("only root");
        Bundle::new(Nft, ":")
            .set("process/user", json!({ "uid": 65534, "gid": 65534 }))
            .set("process/noNewPrivileges", true.into())
            .is_left_alone("only root");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn the_hosts_binary_is_not_lent_where_it_would_fail() {
    sandbox(|| {
        node(Legacy);
        let bundle = || Bundle::new(Nft, BAN).change_image("rm usr/sbin/*legacy*");
        bundle().change_image("echo libc.so.6 >etc/ld.so.preload").is_left_alone("ld.so.preload");
        let add_extension = "cd usr/lib/*/xtables; : >libxt_only_here.so";
        bundle().change_image(add_extension).is_left_alone("its extension only_here");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_strict_security_profile_is_respected() {
    sandbox(|| {
        node(Nft);
        let kills = json!({ "names": ["capget"], "action": "SCMP_ACT_KILL" });
        let seccomp = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [kills] });
        Bundle::new(Legacy, BAN).set("linux/seccomp", seccomp).is_left_alone("without capget");
        Bundle::new(Legacy, BAN)
            .set("process/apparmorProfile", "strict".into())
            .would_be_left_alone("AppArmor profile strict");
        Bundle::new(Legacy, BAN)
            .set("process/selinuxLabel", "system_u:system_r:container_t:s0:c1,c2".into())
            .would_be_left_alone("SELinux type container_t");
    });
}
