//! `install` in the place of the multi binaries: whatever an image does next, `iptables` reaches the shim.

use predicates::prelude::*;
use predicates::str::contains;

use crate::alternatives::{state, stock_debian};
use crate::support::*;

/// A Debian image after `install`, on a node that uses `backend`.
fn installed_on(backend: Backend) {
    backend.kubelet();
    stock_debian();
    run("iptables-shim install");
}

/// A program that can be told from the package's, as a package manager writes it.
fn write_newer(path: &str) {
    run(&format!("cp /bin/echo newer && mv -f newer /usr/sbin/new && mv -f /usr/sbin/new {path}"));
}

#[test]
fn no_relinking_gets_past_the_shim() {
    on_each_backend(|backend| {
        let other = backend.other();
        installed_on(backend);
        for relinking in [
            format!("ln -sf xtables-{other}-multi /usr/sbin/iptables"),
            format!("update-alternatives --force --set iptables /usr/sbin/iptables-{other}"),
            format!("mkdir first; ln -s /usr/sbin/iptables-{other} first/iptables"),
        ] {
            run(&relinking);
            run("PATH=$PWD/first:$PATH iptables -t nat -A OUTPUT -p tcp -j REDIRECT");
            assert_eq!(other.rule_count(), 0, "after {relinking}");
        }
        assert_eq!(backend.rule_count(), 3);
    });
}

#[test]
fn the_packages_other_names_run_what_they_ran() {
    sandbox(|| {
        stock_debian();
        Legacy.kubelet();
        script("/usr/sbin/ebtables-legacy", "echo legacy");
        let versions =
            "for name in iptables-legacy ip6tables-nft ebtables arptables-nft; do $name -V; done
            xtables-legacy-multi ip6tables -V; iptables-translate -A INPUT -j DROP";
        let before = run(versions);
        run("iptables-shim install");
        assert_eq!(run(versions), before);
        reaches("IPTABLES_MODE=the-images-own iptables-nft", Nft);

        let installed = state();
        run("iptables-shim install");
        assert_eq!(state(), installed, "a second install links no further name");
        assert_eq!(run("iptables-shim install --all >/dev/null && ebtables"), "legacy\n");
    });
}

#[test]
fn dpkg_writes_an_upgrade_to_the_kept_name() {
    sandbox(|| {
        installed_on(Legacy);
        let destination = run(&format!("dpkg-divert --truename {}", Legacy.binary()));
        assert_eq!(destination.trim(), Legacy.kept());
        write_newer(&Legacy.kept());
        assert_eq!(run("iptables upgraded"), "upgraded\n");
        run(&format!("iptables-shim uninstall && cmp /bin/echo {}", Legacy.binary()));
        assert_eq!(run("dpkg-divert --list"), "");
    });
}

#[test]
fn anothers_diversion_is_left_alone() {
    sandbox(|| {
        stock_debian();
        run(&format!("dpkg-divert --package theirs --no-rename --add {}", Nft.binary()));
        let before = state();
        run("iptables-shim install");
        all_lead_to("/usr/sbin", &Nft.binary());
        run("iptables-shim uninstall");
        assert_eq!(state(), before);
    });
}

#[test]
fn a_newer_binary_wins_at_once_and_is_never_replaced() {
    sandbox(|| {
        Nft.kubelet();
        for commands in [":", "iptables-shim install"] {
            run(&format!("cp {} {} && iptables-shim install", Legacy.binary(), Nft.binary()));
            write_newer(&Nft.binary());
            assert_eq!(run("iptables newer"), "newer\n");
            run(commands);
            assert_eq!(run("iptables newer"), "newer\n");
            run(&format!("iptables-shim uninstall && cmp /bin/echo {}", Nft.binary()));
            assert_eq!(run("find /usr/sbin/ -name '*.before-shim'"), "");
        }
    });
}

#[test]
#[ignore = "needs file capabilities"]
fn uninstall_gives_the_files_back_with_their_capabilities() {
    sandbox(|| {
        stock_debian();
        run(&format!("setcap cap_net_admin+ep {}", Nft.binary()));
        let files = || state() + &run("cd /usr/sbin; ls -i xtables-*; getcap xtables-*");
        let before = files();
        sh("iptables-shim install").assert().success().stderr(contains("the shim has none"));
        run("iptables-shim pin nft && iptables-shim install");
        assert!(run(&format!("getcap {}", Nft.kept())).contains("cap_net_admin=ep"));
        run("iptables-shim uninstall");
        assert_eq!(files(), before);
    });
}

#[test]
fn binaries_in_another_directory_stay_and_are_named() {
    sandbox(|| {
        let before = listing("/usr/sbin/");
        let warning =
            contains("/usr/sbin/xtables-nft-multi stays as it is, so a link to it bypasses");
        let install = "mkdir -p links && PATH=links:$PATH iptables-shim install links";
        sh(install).assert().success().stderr(warning);
        assert_eq!(listing("/usr/sbin/"), before);
        run("iptables-shim install /usr/sbin");
        sh(install).assert().success().stderr("");
    });
}

#[test]
fn another_copy_of_the_shim_finds_the_kept_binaries_and_can_take_over() {
    sandbox(|| {
        stock_debian();
        let before = state();
        Legacy.kubelet();
        run(&format!("iptables-shim install; mkdir new; cp {SHIM} new/"));
        run("ln -s iptables-shim new/iptables-nft");
        reaches("new/iptables-nft", Nft);
        run(&format!("rm {SHIM}; new/iptables-shim install /usr/sbin"));
        reaches("iptables", Legacy);
        reaches("iptables-nft", Nft);
        run(&format!("new/iptables-shim uninstall; cp new/iptables-shim {SHIM}"));
        assert_eq!(state(), before);
    });
}

#[test]
fn the_manuals_recovery_works_without_a_shim() {
    let manual = include_str!("../../docs/adopt.md");
    let (_, section) = manual.split_once("### If the shim has been deleted").unwrap();
    let (_, block) = section.split_once("```sh\n").unwrap();
    let (commands, _) = block.split_once("```").unwrap();
    sandbox(|| {
        stock_debian();
        run(&format!(
            "mv {SHIM} .; update-alternatives --set ip6tables /usr/sbin/ip6tables-legacy"
        ));
        let before = state();
        let from_a_copy = "./iptables-shim uninstall /usr/sbin";
        for (flags, recovery) in [("", commands), ("--all --alternatives", from_a_copy)] {
            run(&format!("cp iptables-shim {SHIM}; iptables-shim install {flags}; rm {SHIM}"));
            run(recovery);
            assert_eq!(state(), before, "after install {flags}");
        }
        run(&format!(
            "cp iptables-shim {SHIM}; iptables-shim install --all --alternatives; rm {SHIM}"
        ));
        run(commands);
        run("iptables -V && ip6tables-save && ebtables -V");
    });
}

#[test]
fn the_shims_own_file_is_never_replaced() {
    sandbox(|| {
        run(&format!("mv -f {SHIM} /usr/sbin/iptables; ln -s iptables {SHIM}"));
        let before = listing("/usr/sbin/");
        for command in ["install --force", "pin nft --force"] {
            refuses(&format!("iptables-shim {command}"), 1, "is the shim's own file");
        }
        assert_eq!(listing("/usr/sbin/"), before);
    });
}

#[test]
fn a_failure_after_an_upgrade_leaves_pinned_links_working() {
    sandbox(|| {
        stock_debian();
        run("iptables-shim install && iptables-shim pin nft");
        run(&format!("cp --remove-destination {} {}", Nft.kept(), Nft.binary()));
        let real = run("command -v dpkg-divert");
        let refuse = "case $* in *--add*) exit 2; esac";
        script("bin/dpkg-divert", &format!("{refuse}\nexec {} \"$@\"", real.trim()));
        refuses("PATH=$PWD/bin:$PATH iptables-shim install", 1, "nothing was changed");
        reaches("iptables", Nft);
    });
}

#[test]
fn a_dpkg_without_the_flag_for_no_rename_is_served() {
    sandbox(|| {
        stock_debian();
        let real = run("command -v dpkg-divert");
        let old = "case $* in --help) exit 0;; *--no-rename*) exit 2; esac";
        script("bin/dpkg-divert", &format!("{old}\nexec {} \"$@\"", real.trim()));
        run("PATH=$PWD/bin:$PATH iptables-shim install");
        assert_eq!(run("dpkg-divert --list").lines().count(), 2);
    });
}

/// apk and rpm delete the link, and know nothing of the kept file.
#[test]
fn a_backend_whose_package_was_removed_is_gone() {
    sandbox(|| {
        run(&format!("iptables-shim install && rm {} && iptables-shim install", Legacy.binary()));
        refuses("IPTABLES_MODE=legacy iptables -S", 127, "needs the legacy backend");
    });
}

#[test]
fn a_diversion_that_fails_undoes_the_install() {
    sandbox(|| {
        stock_debian();
        let before = state();
        let real = run("command -v dpkg-divert");
        let refuse = "case $* in *--add*nft*) exit 2; esac";
        script("bin/dpkg-divert", &format!("{refuse}\nexec {} \"$@\"", real.trim()));
        refuses("PATH=$PWD/bin:$PATH iptables-shim install", 1, "nothing was changed");
        assert_eq!(state(), before);
    });
}

/// The image has plain links, so the shim is the only choice of the groups that `--alternatives` makes.
#[test]
fn killed_anywhere_under_dpkg_the_links_work_and_the_next_run_finishes() {
    sandbox(|| {
        stock_debian();
        run("for group in iptables ip6tables; do update-alternatives --remove-all $group; done");
        NAMES.iter().for_each(|name| relink(&format!("/usr/sbin/{name}"), "xtables-nft-multi"));
        let before = state();
        let install = "iptables-shim install --alternatives";
        let uninstall = "iptables-shim uninstall";
        for (setup, command) in [(uninstall, install), (install, uninstall)] {
            run(setup);
            let mut calls = strace::calls(command, "flock(");
            // A run that is killed as it waits for a program leaves that program running.
            let steps = ["rename", "unlink", "fork", "clone"];
            calls.retain(|call| steps.iter().any(|step| call.name.contains(step)));
            assert!(calls.len() > 10, "{calls:?}");
            for call in calls {
                run(&format!("{uninstall} && {setup}"));
                assert!(!call.tamper(command, "signal=KILL", false).status.success());
                run(
                    "for name in iptables ip6tables-save iptables-legacy; do $name --version; done",
                );
                run(&format!("{command} && {uninstall}"));
                assert_eq!(state(), before, "{command} killed at {call:?}");
            }
        }
    });
}

#[test]
fn a_host_that_has_had_install_still_lends_its_iptables() {
    on_each_backend(|backend| {
        installed_on(backend);
        run(&format!("mkdir image; cp {SHIM} image/; ln -s iptables-shim image/iptables"));
        let from_host =
            "IPTABLES_SHIM_PREFER=host IPTABLES_SHIM_HOST_ROOT=/ IPTABLES_SHIM_BIN_DIR=image";
        reaches(&format!("{from_host} image/iptables"), backend);
        sh("IPTABLES_SHIM_HOST_ROOT=/ iptables-shim mounts --format cdi")
            .assert()
            .success()
            .stdout(contains("/host/usr/sbin\"").and(contains("/host/run/xtables.lock")));
    });
}

/// apk is imitated: its database, and how it writes a file and then runs each hook.
#[test]
fn apks_hook_puts_the_shim_back_after_an_upgrade() {
    sandbox(|| {
        Legacy.kubelet();
        let home = "/run/work/it's $HOME";
        std::fs::create_dir(home).unwrap();
        let shim = r#""/run/work/it's \$HOME/shim""#;
        run(&format!(
            "mkdir -p root/etc root/lib/apk/db root/usr root/run root/proc
            printf 'P:iptables\\nF:usr/sbin\\nR:xtables-nft-multi\\n' >root/lib/apk/db/installed
            for name in usr run proc; do mount --rbind /$name root/$name; done
            for name in /lib/*-linux-gnu /lib/ld-*; do [ ! -e $name ] || ln -s /usr$name root/lib/; done
            ln -s usr/bin usr/lib64 root/; cp {SHIM} {shim}"
        ));
        let hook = "/etc/apk/commit_hooks.d/iptables-shim";
        run(&format!("chroot root {shim} install /usr/sbin"));

        write_newer(&Legacy.binary());
        relink("/usr/sbin/iptables", "xtables-nft-multi");
        assert_eq!(run(&format!("chroot root {hook} pre-commit")), "");
        run(&format!("chroot root {hook} post-commit && test -L {}", Legacy.binary()));
        assert_eq!(run("iptables upgraded"), "upgraded\n");
        assert_eq!(run(&format!("chroot root {hook} post-commit")), "", "nothing new has arrived");

        run(&format!("chroot root {shim} uninstall /usr/sbin && ! test -e root{hook}"));
    });
}
