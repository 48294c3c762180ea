//! `install` and `uninstall`, with plain links.

use predicates::prelude::*;
use predicates::str::contains;

use crate::support::*;

/// A bundle in ./bin whose names are in every state: a link, a file, a link that is not UTF-8, none.
pub fn mixed_directory() -> String {
    run(&format!(
        r#"mkdir bin && cp {SHIM} /usr/sbin/xtables-legacy-multi /usr/sbin/xtables-nft-multi bin/
        ln -s xtables-nft-multi bin/iptables && ln -s "$(printf 'caf\351')" bin/iptables-save
        echo precious >bin/ip6tables && chmod 750 bin/ip6tables"#
    ));
    listing("bin")
}

#[test]
fn uninstall_puts_back_exactly_what_was_there() {
    sandbox(|| {
        let before = mixed_directory();
        let found = contains("found legacy: /run/work/bin/xtables-legacy-multi")
            .and(contains("ip6tables.before-shim"));
        sh("PATH=bin:$PATH iptables-shim install --force")
            .assert()
            .success()
            .stderr("")
            .stdout(found);
        all_lead_to("bin", "bin/iptables-shim");
        let installed = run("ls -Ai bin");
        run("bin/iptables-shim install");
        assert_eq!(run("ls -Ai bin"), installed, "a second install changes nothing");
        run("bin/iptables-shim pin legacy && bin/iptables-shim uninstall");
        assert_eq!(listing("bin"), before);
        sh("bin/iptables-shim uninstall").assert().success().stdout(contains("no install"));
    });
}

#[test]
fn it_warns_when_path_will_not_reach_the_links() {
    sandbox(|| {
        run(&format!("mkdir own first && cp {SHIM} /usr/sbin/xtables-*-multi own/"));
        let warns = |path: &str, warning: &str| {
            sh(&format!("PATH={path} own/iptables-shim install"))
                .assert()
                .success()
                .stderr(contains(warning));
        };
        warns("/usr/sbin", "PATH finds /usr/sbin/iptables and not the links in /run/work/own");
        warns("first", "/run/work/own is not in PATH");
        for setup in ["PATH=first:own:/usr/sbin", "ln -s ../own/iptables first/; PATH=first"] {
            sh(&format!("{setup} own/iptables-shim install")).assert().success().stderr("");
        }
    });
}

#[test]
fn a_refusal_or_a_dry_run_changes_nothing() {
    sandbox(|| {
        let before = mixed_directory();
        refuses("bin/iptables-shim install", 1, "/run/work/bin/ip6tables is a regular file");
        sh("bin/iptables-shim install --force --dry-run")
            .assert()
            .success()
            .stdout(contains("bin/iptables -> iptables-shim"));
        refuses(
            "mkdir bin/ip6tables-restore && bin/iptables-shim install --force",
            1,
            "is a directory",
        );
        run("rmdir bin/ip6tables-restore");
        sh("iptables-shim install nowhere").assert().code(1).stderr(contains("nowhere"));
        assert_eq!(listing("bin"), before);
        run("bin/iptables-shim install --force && bin/iptables-shim uninstall --dry-run");
        all_lead_to("bin", "bin/iptables-shim");
    });
}

#[test]
fn an_older_backup_is_never_overwritten() {
    sandbox(|| {
        mixed_directory();
        run(
            "bin/iptables-shim install --force && rm bin/ip6tables && echo upgraded >bin/ip6tables",
        );
        assert!(run(INSTALL).contains("will now leave ip6tables.before-shim where"));
        run(UNINSTALL);
        assert_eq!(run("cat bin/ip6tables bin/ip6tables.before-shim"), "upgraded\nprecious\n");
    });
}

#[test]
fn a_bundle_can_move() {
    sandbox(|| {
        run(&format!(
            "mkdir -p a/lib a/bin && cp {SHIM} /usr/sbin/xtables-legacy-multi a/lib && a/lib/iptables-shim install a/bin"
        ));
        run("mv a b");
        all_lead_to("b/bin", "b/lib/iptables-shim");
        run("b/lib/iptables-shim pin legacy --dir b/bin && mv b c");
        all_lead_to("c/bin", "c/lib/xtables-legacy-multi");
        assert_eq!(run("c/lib/iptables-shim uninstall c/bin >/dev/null && ls -A c/bin"), "");
    });
}

#[test]
fn uninstall_finds_a_system_directory_that_leads_to_this_shim() {
    sandbox(|| {
        run(&format!(
            "cp {SHIM} ours && cp {SHIM} theirs && ./ours install /usr/sbin && ./ours pin nft && ./theirs uninstall"
        ));
        all_lead_to("/usr/sbin", &Nft.kept());
        run("./ours install && ! test -e iptables");
        all_lead_to("/usr/sbin", "ours");
        run("./ours uninstall");
        all_lead_to("/usr/sbin", SHIM);
    });
}

#[test]
fn a_link_that_someone_else_changed_is_left_alone() {
    sandbox(|| {
        mixed_directory();
        run(
            "bin/iptables-shim install --force && ln -sfn theirs bin/iptables && ln -sfn theirs bin/ip6tables",
        );
        let warnings =
            contains("bin/iptables has been changed").and(contains("ip6tables.before-shim"));
        sh("bin/iptables-shim uninstall").assert().success().stderr(warnings);
        assert_eq!(
            run("readlink bin/iptables bin/ip6tables && cat bin/ip6tables.before-shim"),
            "theirs\ntheirs\nprecious\n"
        );
    });
}

#[test]
fn one_missing_backend_is_a_warning_and_two_are_an_error() {
    sandbox(|| {
        run("mkdir one none");
        remove_binary(Legacy);
        sh("iptables-shim install one")
            .assert()
            .success()
            .stderr(contains("warning").and(contains("legacy")));
        remove_binary(Nft);
        sh("iptables-shim install none").assert().code(1).stderr(contains("neither backend"));
        assert_eq!(run("ls -A none"), "");
    });
}

#[test]
fn all_links_the_optional_tools_that_exist() {
    sandbox(|| {
        run(
            "mkdir both legacy && iptables-shim install --all both && both/arptables-save && both/ebtables --version",
        );
        assert_eq!(run("ls both").lines().count(), 12);
        remove_binary(Nft);
        run("rm -f /usr/sbin/arptables-* /usr/sbin/ebtables-*");
        script("/usr/sbin/ebtables-legacy", "");
        run("iptables-shim install --all legacy");
        assert_eq!(run("ls legacy | grep -v ^ip"), "ebtables\n");
    });
}

#[test]
fn install_runs_nothing_and_asks_no_kernel() {
    sandbox(|| {
        let trace = run(
            "mkdir bin && strace -f -qq -e trace=execve,network -o trace iptables-shim install bin >/dev/null; cat trace",
        );
        assert_eq!(trace.lines().count(), 1, "{trace}");
    });
}

/// This text is what released shims have left on users' disks. It must never be edited.
const VERSION_1: &str = r#"{"version": 1, "shim": "iptables-shim", "alternatives": {}, "names": {
    "iptables": {"before": {"link": "xtables-nft-multi"}, "ours": ["iptables-shim"]},
    "iptables-save": {"before": {"link": [99, 97, 102, 233]}, "ours": ["xtables-legacy-multi", "iptables-shim"]},
    "iptables-restore": {"before": "nothing", "ours": ["iptables-shim"]},
    "ip6tables": {"before": {"backup": "ip6tables.before-shim"}, "ours": ["iptables-shim"]}}}"#;

#[test]
fn a_version_1_record_is_undone() {
    sandbox(|| {
        let before = mixed_directory();
        run("cd bin; mv ip6tables ip6tables.before-shim
             for name in iptables iptables-save iptables-restore ip6tables; do ln -sfn iptables-shim $name; done");
        std::fs::write("bin/.iptables-shim.json", VERSION_1).unwrap();
        run("bin/iptables-shim uninstall");
        assert_eq!(listing("bin"), before);
    });
}

/// Likewise.
const VERSION_2: &str = r#"{"version": 2, "shim": "iptables-shim", "alternatives": {}, "apk_hook": false,
    "names": {"iptables": {"before": {"link": "xtables-nft-multi"}, "ours": ["iptables-shim"]}},
    "binaries": {"xtables-nft-multi": {"diversion": null}}}"#;

#[test]
fn a_version_2_record_is_undone() {
    sandbox(|| {
        let before = mixed_directory();
        run("cd bin; mv xtables-nft-multi xtables-nft-multi.before-shim
             for name in iptables xtables-nft-multi; do ln -sfn iptables-shim $name; done");
        std::fs::write("bin/.iptables-shim.json", VERSION_2).unwrap();
        run("bin/iptables-shim uninstall");
        assert_eq!(listing("bin"), before);
    });
}

#[test]
fn a_record_that_cannot_be_read_is_kept_and_named() {
    sandbox(|| {
        mixed_directory();
        for (record, problem) in [
            (VERSION_1.replace(": 1,", ": 3,"), "has version 3"),
            (VERSION_1[..100].into(), "is damaged"),
            (VERSION_1.replace("iptables-restore", "../passwd"), "is damaged"),
            (VERSION_1.replace("ip6tables.before", "../x"), "is damaged"),
            (VERSION_2.replace("xtables-nft-multi\":", "../passwd\":"), "is damaged"),
        ] {
            std::fs::write("bin/.iptables-shim.json", record).unwrap();
            let before = listing("bin");
            for command in ["install --force", "uninstall", "pin nft"] {
                refuses(
                    &format!("bin/iptables-shim {command}"),
                    1,
                    &format!(".iptables-shim.json {problem}"),
                );
            }
            assert_eq!(listing("bin"), before);
        }
    });
}

/// The calls by which `command` changes the directory.
fn changes(command: &str) -> Vec<strace::Call> {
    let mut calls = strace::calls(command, "flock(");
    calls.retain(|call| {
        ["rename", "link", "write", "fsync", "chmod"].iter().any(|verb| call.name.contains(verb))
    });
    calls.retain(|call| {
        !call.name.starts_with("readlink")
            && !["write(1", "write(2"].iter().any(|output| call.line.starts_with(output))
    });
    calls
}

const INSTALL: &str = "bin/iptables-shim install --force";
const UNINSTALL: &str = "bin/iptables-shim uninstall";

#[test]
fn an_install_that_fails_anywhere_is_undone() {
    sandbox(|| {
        let before = mixed_directory();
        let calls = changes(INSTALL);
        run(UNINSTALL);
        for call in calls {
            let output = call.tamper(INSTALL, "error=ENOSPC", false);
            assert_eq!(
                (output.status.code(), listing("bin")),
                (Some(1), before.clone()),
                "{call:?}"
            );
        }
    });
}

#[test]
fn killed_anywhere_the_links_work_and_either_command_can_follow() {
    sandbox(|| {
        let before = mixed_directory();
        for (setup, command) in
            [(":", INSTALL), (INSTALL, "bin/iptables-shim pin legacy"), (INSTALL, UNINSTALL)]
        {
            run(setup);
            for call in changes(command) {
                for next in [INSTALL, UNINSTALL] {
                    run(&format!("{UNINSTALL} && {setup}"));
                    assert!(!call.tamper(command, "signal=KILL", false).status.success());
                    run("bin/iptables --version && test -e bin/ip6tables");
                    run(next);
                    if next == INSTALL {
                        all_lead_to("bin", "bin/iptables-shim");
                        run(UNINSTALL);
                    }
                    assert_eq!(listing("bin"), before, "{command} killed at {call:?}, then {next}");
                }
            }
        }
    });
}
