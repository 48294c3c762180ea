//! `install --alternatives`, with Debian's real update-alternatives.

use predicates::str::contains;

use crate::support::*;

/// Private copies of what update-alternatives and dpkg-divert change, with Debian's own links back in place.
pub fn stock_debian() {
    make_private("/etc/alternatives");
    run(&format!(
        "cd /var/lib/dpkg; mkdir info updates; cp -R {MACHINES_DPKG}/alternatives .
        cp {MACHINES_DPKG}/info/format {MACHINES_DPKG}/info/iptables.* info/
        dpkg-query --admindir={MACHINES_DPKG} --status iptables >status"
    ));
    run("mount -t tmpfs tmpfs /var/log");
    for name in NAMES {
        relink(&format!("/usr/sbin/{name}"), &format!("/etc/alternatives/{name}"));
    }
    run("update-alternatives --auto iptables && update-alternatives --auto ip6tables");
}

pub fn state() -> String {
    listing("/usr/sbin/ /etc/alternatives /var/lib/dpkg/alternatives") + &run("dpkg-divert --list")
}

#[test]
fn it_outlasts_a_package_upgrade_and_is_undone_exactly() {
    sandbox(|| {
        stock_debian();
        for setup in [":", "update-alternatives --set iptables /usr/sbin/iptables-legacy"] {
            run(setup);
            let before = state();
            run("iptables-shim install --alternatives --dry-run");
            assert_eq!(state(), before);
            run(
                "iptables-shim install --alternatives --all && iptables-shim install --alternatives",
            );
            // What the iptables package does when it is upgraded.
            run(
                "update-alternatives --install /usr/sbin/iptables iptables /usr/sbin/iptables-nft 20 \
                 --slave /usr/sbin/iptables-restore iptables-restore /usr/sbin/iptables-nft-restore \
                 --slave /usr/sbin/iptables-save iptables-save /usr/sbin/iptables-nft-save",
            );
            all_lead_to("/usr/sbin", SHIM);
            assert_eq!(run("realpath /usr/sbin/arptables-save").trim(), SHIM);
            run("iptables-shim pin legacy && iptables-shim install");
            assert_eq!(run("readlink /usr/sbin/iptables"), "/etc/alternatives/iptables\n");
            run("iptables-shim uninstall");
            assert_eq!(state(), before, "after {setup}");
        }
    });
}

#[test]
fn later_choices_and_links_are_left_alone() {
    sandbox(|| {
        stock_debian();
        run(&format!("mv {SHIM} . && ./iptables-shim install --alternatives"));
        run(
            "update-alternatives --set iptables /usr/sbin/iptables-legacy && ln -sfn theirs /usr/sbin/ip6tables",
        );
        run("./iptables-shim uninstall");
        assert_eq!(
            run("readlink /etc/alternatives/iptables /usr/sbin/ip6tables"),
            "/usr/sbin/iptables-legacy\ntheirs\n"
        );
        assert!(!run("update-alternatives --list iptables").contains("shim"));
    });
}

#[test]
fn a_failure_half_way_is_undone() {
    sandbox(|| {
        stock_debian();
        let before = state();
        let real = run("command -v update-alternatives");
        script(
            "bin/update-alternatives",
            &format!("[ \"$3\" != ip6tables ] || exit 2\nexec {} \"$@\"", real.trim()),
        );
        sh("PATH=$PWD/bin:$PATH iptables-shim install --alternatives")
            .assert()
            .code(1)
            .stderr(contains("nothing was changed"));
        assert_eq!(state(), before);
    });
}

#[test]
fn killed_after_any_step_it_can_be_undone() {
    sandbox(|| {
        stock_debian();
        run("update-alternatives --set iptables /usr/sbin/iptables-legacy");
        let before = state();
        let real = run("command -v update-alternatives");
        let kill = "echo >>steps; [ $(wc -l <steps) -ne $STEP ] || kill -9 $PPID";
        script("bin/update-alternatives", &format!("{} \"$@\"\n{kill}", real.trim()));
        for step in 1..=7 {
            let both = "iptables-shim install --alternatives && iptables-shim uninstall";
            sh(&format!(": >steps; export STEP={step} PATH=$PWD/bin:$PATH; {both}"))
                .assert()
                .failure();
            run("iptables --version && ip6tables --version && iptables-shim uninstall");
            assert_eq!(state(), before, "step {step}");
        }
    });
}

/// Against a stand-in that logs its arguments.
#[test]
fn fedora_has_one_group_for_both_families() {
    sandbox(|| {
        stock_debian();
        script("bin/alternatives", "echo \"$@\" >>calls");
        run("PATH=$PWD/bin:$PATH iptables-shim install --alternatives");
        let followers: Vec<_> = NAMES[1..]
            .iter()
            .map(|name| format!("--slave /usr/sbin/{name} {name} {SHIM}"))
            .collect();
        assert_eq!(
            run("grep install calls"),
            format!("--install /usr/sbin/iptables iptables {SHIM} 100 {}\n", followers.join(" "))
        );
    });
}
