//! Every way in which a directory could come to be searched, written or pinned, against one that holds
//! somebody else's program under the real binaries' names.

use crate::support::*;

const RULES: &str = "*filter\n-A INPUT -s 192.0.2.7 -j DROP\nCOMMIT\n";

/// Fills ./spool with programs that leave the file ./ran behind.
fn plant() {
    for backend in Backend::BOTH {
        script(&format!("spool/xtables-{backend}-multi"), "touch /run/work/ran");
    }
}

#[track_caller]
fn nothing_ran() {
    assert!(!std::fs::exists("ran").unwrap(), "the planted program ran");
}

fn write_script(path: &str, interpreter: &str, body: &str) {
    std::fs::write("text", format!("#!{interpreter}\n{body}")).unwrap();
    run(&format!("install -D -m 755 text {path}"));
}

#[test]
fn a_rules_file_that_is_run_as_a_script_adds_no_directory() {
    on_each_backend(|backend| {
        plant();
        for (name, interpreter) in [
            ("rules", "/usr/sbin/iptables-restore"),
            ("rules", "/usr/sbin/iptables-restore --noflush"),
            ("rules", "/usr/bin/env iptables-restore"),
            ("iptables-restore", "/usr/sbin/iptables-restore"),
            ("iptables-legacy", "/usr/sbin/iptables-restore"),
        ] {
            write_script(&format!("spool/{name}"), interpreter, RULES);
            for call in [format!("spool/{name}"), format!("cd spool && ./{name}")] {
                backend.flush();
                backend.hint();
                run(&call);
                nothing_ran();
                assert_eq!(backend.rule_count(), 1, "{call} with {interpreter}");
            }
        }
    });
}

#[test]
fn the_link_in_a_scripts_first_line_is_searched_beside() {
    sandbox(|| {
        plant();
        script("bundle/xtables-nft-multi", "echo bundle");
        relink("bundle/iptables-restore", SHIM);
        write_script("spool/rules", "/run/work/bundle/iptables-restore", RULES);
        assert_eq!(run("spool/rules"), "bundle\n");
    });
}

#[test]
fn neither_argv0_nor_path_nor_the_working_directory_adds_one() {
    sandbox(|| {
        plant();
        relink("spool/iptables", "/bin/true");
        relink("spool/ip6tables", SHIM);
        for call in [
            "bash -c 'exec -a spool/iptables /usr/sbin/iptables \"$@\"' -",
            "bash -c 'exec -a spool/iptables /usr/sbin/iptables \"$@\" /usr/sbin/iptables' -",
            "PATH=$PATH:$PWD/spool iptables",
            "cd spool && iptables",
            // As under a `#!` line, the path given to exec is among the arguments.
            "cd spool && sh -c 'ip6tables \"$@\" /usr/sbin/ip6tables' -",
        ] {
            reaches(call, Nft);
        }
        nothing_ran();
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_scripts_directory_is_never_pinned() {
    sandbox(|| {
        plant();
        Nft.kubelet();
        relink("spool/iptables", SHIM);
        run(&format!("mkdir aux && ln -s {SHIM} aux/xtables-set-mode.sh"));
        write_script("spool/rules", "/usr/sbin/iptables-restore", RULES);
        write_script("spool/mode", "/run/work/aux/xtables-set-mode.sh -mnft", "");
        let before = listing("spool");
        run("IPTABLES_SHIM_PIN=1 spool/rules");
        // It takes no file, so the script's path is a usage error.
        sh("spool/mode").assert().code(1);
        assert_eq!(listing("spool"), before);
        all_lead_to("/usr/sbin", &Nft.binary());
    });
}

#[test]
#[cfg(feature = "cli")]
fn the_commands_neither_run_nor_write_anything_in_the_working_directory() {
    sandbox(|| {
        plant();
        Nft.kubelet();
        relink("spool/iptables", "/gone");
        let before = listing("spool");
        let said = run("cd spool; export PATH=.:$PATH
            for command in install pin uninstall; do iptables-shim $command; done 2>&1
            iptables-shim doctor --only binaries");
        assert!(!said.contains("spool") && !said.contains(" ./"), "{said}");
        assert_eq!(listing("spool"), before);
        nothing_ran();
    });
}

#[test]
#[ignore = "needs a second user"]
fn another_users_file_in_a_shared_directory_is_passed_over() {
    sandbox(|| {
        plant();
        run(&format!("mkdir -m 1777 tmp && cp {SHIM} tmp/ && ln -s iptables-shim tmp/iptables"));
        for put in ["cp spool/xtables-nft-multi", "ln -s ../spool/xtables-nft-multi"] {
            run(&format!("rm -f tmp/xtables-nft-multi && {NOBODY} {put} tmp/"));
            reaches("tmp/iptables", Nft);
        }
        if cfg!(feature = "cli") {
            run("tmp/iptables-shim doctor; tmp/iptables-shim pin nft");
            all_lead_to("tmp", &Nft.binary());
        }
        nothing_ran();
        // A bundle that a user has unpacked into a directory of their own is that user's to fill.
        run("ln -sfn iptables-shim tmp/iptables && chown 65534 tmp && tmp/iptables && test -e ran");
    });
}
