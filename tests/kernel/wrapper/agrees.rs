//! Containers that the wrapper makes agree.

use serde_json::{Value, json};

use super::bundle::*;
use crate::support::*;

#[test]
#[ignore = "needs root, for crun"]
fn a_relinking_image_follows_the_hosts_link_with_its_own_binaries() {
    on_each_backend(|backend| {
        idle_host(backend);
        // Without the link, these would decide.
        backend.rules(1);
        backend.other().rules(3);
        let relink = format!("ln -sf xtables-{}-multi /usr/sbin/iptables", backend.other());
        let script = format!("{relink}; {BAN}; IPTABLES_SHIM_DEBUG=1 iptables -V 2>&1");
        let said = Bundle::new(backend, &script).runs();
        ban_is_only_in(backend);
        assert!(said.contains(&format!("/.iptables-shim/image/xtables-{backend}-multi")), "{said}");
        assert_eq!(run("ls -A app/rootfs/.iptables-shim"), "");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn exec_and_a_second_start_after_a_boot_work_on_a_read_only_root() {
    on_each_backend(|backend| {
        node(backend);
        let bundle =
            Bundle::new(backend.other(), "exec sleep 600").set("root/readonly", true.into());
        bundle.write();
        let mut edits = Vec::new();
        for _ in 0..2 {
            run("rm -rf /run/xtables.lock /run/iptables-shim-runtime");
            run(&format!("{WRAPPER} {FLAGS} create --bundle app app >output 2>&1"));
            run(&format!("{WRAPPER} {FLAGS} start app; {WRAPPER} {FLAGS} exec app {BAN}"));
            run(&format!("{WRAPPER} {FLAGS} delete --force app"));
            assert_eq!(run("cat output; stat -c %a /run/xtables.lock"), "600\n");
            edits.push(config_text());
        }
        assert_eq!(edits[0], edits[1]);
        assert_eq!(backend.saved().matches(BANNED).count(), 2);
        ban_is_only_in(backend);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn legacy_waits_for_the_hosts_lock_in_any_version() {
    sandbox(|| {
        node(Legacy);
        // Before 1.8.6, iptables did not know this variable.
        let make_old = "sed -i s/XTABLES_LOCKFILE/XTABLES_UNHEEDED/ usr/sbin/xtables-legacy-multi";
        for change in [":", make_old] {
            Bundle::new(Nft, BAN).change_image(change).write();
            let said = predicates::str::contains("xtables lock");
            start_with("flock /run/xtables.lock").code(4).stderr(said);
            start().success();
        }
        ban_is_only_in(Legacy);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn the_hosts_network_is_known_by_its_path() {
    sandbox(|| {
        node(Nft);
        let network = json!({ "type": "network", "path": "/proc/1/ns/net" });
        Bundle::new(Legacy, BAN).push("linux/namespaces", network).runs();
        ban_is_only_in(Nft);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_host_without_iptables_is_followed_by_its_rules() {
    sandbox(|| {
        node(Legacy);
        let bundle = Bundle::new(Nft, BAN);
        run("mkdir away; mv /usr/sbin/xtables-*-multi away/");
        bundle.runs();
        let bundle = bundle.change_image("rm usr/sbin/*legacy*");
        bundle
            .set("process/args", json!(["iptables", "-V"]))
            .is_left_alone("no such binary to lend");
        run("mv away/* /usr/sbin/");
        ban_is_only_in(Legacy);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_pod_without_net_raw_gets_nft_whatever_legacy_holds() {
    sandbox(|| {
        node(Legacy);
        run("ip netns add pod; ip netns exec pod iptables-legacy -A OUTPUT -j ACCEPT");
        let network = json!({ "type": "network", "path": "/run/netns/pod" });
        let bundle = Bundle::new(Legacy, BAN).capabilities(&["NET_ADMIN"]);
        bundle.push("linux/namespaces", network).runs();
        assert!(run("ip netns exec pod iptables-nft -S").contains(BANNED));
        assert!(!config_text().contains("xtables.lock"));
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_user_namespace_works_where_run_is_noexec() {
    sandbox(|| {
        node(Nft);
        let mapping = json!([{ "containerID": 0, "hostID": 100_000, "size": 65536 }]);
        let bundle = Bundle::new(Legacy, &format!("{BAN}; iptables -S"))
            .own_network()
            .capabilities(&["NET_ADMIN"])
            .push("linux/namespaces", json!({ "type": "user" }))
            .set("linux/uidMappings", mapping.clone())
            .set("linux/gidMappings", mapping)
            .change_image("chown -Rh 100000:100000 .");
        run("mount --bind app app; mount -t tmpfs -o mode=755 tmpfs /var/lib");
        run("mount -o remount,bind,noexec /run");
        assert!(bundle.runs().contains(BANNED));
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn an_image_keeps_its_extensions_and_preloads() {
    sandbox(|| {
        node(Nft);
        let bundle = Bundle::new(Legacy, &format!("{BAN} -m comment --comment own"));
        let bundle = bundle.change_image("echo libc.so.6 >etc/ld.so.preload");
        run("mount -t tmpfs tmpfs /usr/lib/*/xtables");
        bundle.runs();
        run("umount /usr/lib/*/xtables");
        ban_is_only_in(Nft);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn iptables_is_found_wherever_path_leads() {
    sandbox(|| {
        node(Nft);
        Bundle::new(Legacy, BAN)
            .change_image("mkdir -p opt/aux; mv usr/sbin/xtables-* opt/aux; rm usr/sbin/*")
            .change_image("mkdir tools; ln -s ../opt/aux/xtables-legacy-multi tools/iptables")
            .variable("PATH=/tools:/usr/bin")
            .runs();
        ban_is_only_in(Nft);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn the_host_lends_its_binary_where_the_image_lacks_it_or_asks() {
    on_each_backend(|backend| {
        node(backend);
        let script = format!("{BAN}; IPTABLES_SHIM_DEBUG=1 iptables -V 2>&1");
        let hosts = format!("/.iptables-shim/host/usr/sbin/xtables-{backend}-multi");
        let lacking = format!("rm usr/sbin/*{backend}*");
        assert!(
            Bundle::new(backend.other(), &script).change_image(&lacking).runs().contains(&hosts)
        );
        let asking = Bundle::new(backend.other(), &script).variable("IPTABLES_SHIM_PREFER=host");
        assert!(asking.runs().contains(&hosts));
        ban_is_only_in(backend);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn only_the_list_of_mounts_changes() {
    sandbox(|| {
        node(Nft);
        let bundle = Bundle::new(Legacy, BAN).set("future", json!({ "mounts": [], "n": u64::MAX }));
        let before = bundle.write();
        run("chmod 640 app/config.json; chown 7:8 app/config.json");
        start().success();
        ban_is_only_in(Nft);

        let after = config_text();
        let (head, _) = before.split_once("\n  \"mounts\": [").unwrap();
        let tail = &before[before.find(",\n  \"ociVersion\"").unwrap()..];
        assert!(after.starts_with(head) && after.ends_with(tail), "{after}");
        let mounts = |config: &Value| config["mounts"].as_array().unwrap().clone();
        assert!(mounts(&serde_json::from_str(&after).unwrap()).ends_with(&mounts(&bundle.config)));
        let files = run("stat -c '%a %u:%g' app/config.json; ls -A app");
        assert_eq!(files, "640 7:8\nconfig.json\nrootfs\n");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn many_first_starts_at_once_all_get_the_shim() {
    sandbox(|| {
        node(Nft);
        Bundle::new(Legacy, BAN).set("root/path", "/run/work/app/rootfs".into()).write();
        run("mkdir app/rootfs/.iptables-shim");
        let said = run(&format!(
            "for n in 1 2 3 4 5 6 7 8; do
                mkdir $n; cp app/config.json $n; {WRAPPER} {FLAGS} run --bundle $n $n 2>&1 &
            done; wait"
        ));
        assert_eq!(said, "");
        assert_eq!(Nft.saved().matches(BANNED).count(), 8);
    });
}
