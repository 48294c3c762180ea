//! `binaries`, `version-skew` and `privileges`.

use super::*;

fn pretend_version(version: &str) {
    script(&Nft.binary(), &format!("echo 'iptables v{version} (nf_tables)'"));
}

#[test]
fn a_missing_or_broken_binary_fails() {
    sandbox(|| {
        healthy_node(Nft);
        assert!(finds("binaries", "ok").summary.contains("is iptables 1.8."));
        finds_with("env --ignore-signal=CHLD", "binaries", "ok");
        script(&Nft.binary(), "echo 'libxtables.so is missing' >&2; exit 127");
        assert!(finds("binaries", "fail").summary.contains("libxtables.so"));
        remove_binary(Nft);
        finds("binaries", "fail");
    });
}

#[test]
fn a_link_to_the_other_backend_warns() {
    on_each_backend(|backend| {
        healthy_node(backend);
        relink("/usr/sbin/ip6tables-save", &backend.binary());
        finds("binaries", "ok");
        relink("/usr/sbin/ip6tables-save", &backend.other().binary());
        assert!(fixes("binaries", "warn").summary.contains("ip6tables-save"));
        relink("/usr/sbin/iptables", "gone");
        fixes("binaries", "warn");
    });
}

/// As with the shim in an unmerged /sbin: PATH finds the real iptables first, in /usr/sbin.
#[test]
fn links_that_path_never_reaches_warn() {
    sandbox(|| {
        healthy_node(Nft);
        NAMES.iter().for_each(|name| relink(&format!("/usr/sbin/{name}"), &Nft.binary()));
        finds("binaries", "ok");
        run(&format!(
            "mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin && {SHIM} install /usr/local/sbin"
        ));
        assert!(fixes("binaries", "warn").summary.contains("PATH finds /usr/sbin/iptables"));
        all_lead_to("/usr/sbin", SHIM);
    });
}

#[test]
fn troubled_versions_warn() {
    sandbox(|| {
        healthy_node(Nft);
        for (version, status) in [
            ("1.8.0", "warn"),
            ("1.8.3", "warn"),
            ("1.8.4", "ok"),
            ("1.8.10", "warn"),
            ("1.8.11", "ok"),
            ("1.8.12", "warn"),
            ("1.8.13", "ok"),
        ] {
            pretend_version(version);
            finds("binaries", status);
        }
    });
}

#[test]
fn an_old_image_on_a_new_host_fails() {
    sandbox(|| {
        healthy_node(Nft);
        finds("version-skew", "skip");
        let setting = host_root(Nft);
        let real = Nft.real("iptables --version | cut -d' ' -f2 | tr -d 'v\\n'");
        assert_eq!(
            finds_with(setting, "version-skew", "ok").summary,
            format!("iptables is {real} here and {real} on the host")
        );
        script("host/usr/sbin/xtables-nft-multi", "touch /run/work/was-run # 1.8.8");
        for (version, status) in [("1.8.7", "fail"), ("1.8.8", "ok")] {
            pretend_version(version);
            finds_with(setting, "version-skew", status);
        }
        run("! test -e was-run && : >host/usr/sbin/xtables-nft-multi");
        finds_with(setting, "version-skew", "unknown");
    });
}

#[test]
fn each_backend_needs_its_capabilities() {
    on_each_backend(|backend| {
        healthy_node(backend);
        finds("privileges", "ok");
        finds_with(WITHOUT_NET_ADMIN, "privileges", "fail");
        finds_with(
            "setpriv --bounding-set=-net_raw",
            "privileges",
            if backend == Legacy { "fail" } else { "ok" },
        );
    });
}

#[test]
fn the_lock_file_fails_exactly_when_the_real_iptables_does() {
    sandbox(|| {
        healthy_node(Legacy);
        let setting = "XTABLES_LOCKFILE=/run/work/gone/lock";
        sh(&format!("{setting} iptables -N A")).assert().failure();
        run(&finds_with(setting, "privileges", "fail").fix);
        finds_with(setting, "privileges", "ok");
        make_read_only("/run");
        run(&format!("{setting} iptables -N A"));
        finds_with(setting, "privileges", "warn");
    });
}

#[test]
fn a_container_must_share_the_hosts_lock() {
    sandbox(|| {
        healthy_node(Legacy);
        let settings = [host_root(Legacy), "KUBERNETES_SERVICE_HOST=192.0.2.1"];
        run("mkdir host/run && touch host/run/xtables.lock");
        settings.iter().for_each(|setting| drop(finds_with(setting, "privileges", "warn")));
        run("mount --bind host/run/xtables.lock /run/xtables.lock");
        settings.iter().for_each(|setting| drop(finds_with(setting, "privileges", "ok")));
    });
}

#[test]
fn a_new_image_on_an_old_host_fails_and_an_old_image_warns_by_itself() {
    sandbox(|| {
        healthy_node(Nft);
        let setting = host_root(Nft);
        script("host/usr/sbin/xtables-nft-multi", "# 1.8.7");
        assert!(
            finds_with(setting, "version-skew", "fail").fix.contains("IPTABLES_SHIM_PREFER=host")
        );
        pretend_version("1.8.7");
        finds_with(setting, "version-skew", "ok");
        assert!(finds("version-skew", "warn").fix.contains("IPTABLES_SHIM_PREFER=host"));
    });
}

#[test]
fn the_fix_for_skew_runs_the_hosts_binary() {
    sandbox(|| {
        healthy_node(Nft);
        run("mkdir host && mount --rbind / host && mount --bind /run/sbin-original host/usr/sbin
             mount -t tmpfs tmpfs host/etc/alternatives && ln -s /usr/sbin/iptables-nft host/etc/alternatives/iptables");
        pretend_version("1.8.7");
        let setting = "IPTABLES_SHIM_HOST_ROOT=/run/work/host";
        let fix = finds_with(setting, "version-skew", "fail").fix;
        finds_with(&format!("{fix}{setting}"), "version-skew", "ok");
    });
}

#[test]
fn an_image_without_an_extension_fails() {
    on_each_backend(|backend| {
        healthy_node(backend);
        run("cp -R /usr/lib/*/xtables extensions");
        let setting = "XTABLES_LIBDIR=/run/work/extensions";
        finds_with(setting, "binaries", "ok");
        run("rm extensions/libxt_statistic.so extensions/*_MASQUERADE.so");
        assert!(
            finds_with(setting, "binaries", "fail")
                .summary
                .ends_with("extensions for MASQUERADE, statistic")
        );
        finds_with(setting, "kernel", "ok");
    });
}

#[test]
fn a_node_that_has_only_nftables_needs_no_binary() {
    sandbox(|| {
        run("nft add table ip kube-proxy && sysctl -w net.ipv4.ip_forward=1");
        Backend::BOTH.into_iter().for_each(remove_binary);
        has_no_problem();
    });
}

#[test]
fn a_mistyped_host_root_fails_and_the_other_checks_go_on() {
    on_each_backend(|backend| {
        healthy_node(backend);
        let setting = "IPTABLES_SHIM_HOST_ROOT=/hots";
        assert!(finds_with(setting, "privileges", "fail").summary.contains("/hots"));
        sh(&format!("{setting} iptables-shim doctor")).assert().code(1);
        let others = run(&format!("{setting} iptables-shim doctor --skip privileges --strict"));
        assert!(!others.contains("unknown"), "{others}");
    });
}
