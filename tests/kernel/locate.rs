//! Finding the real binary.

use crate::support::*;

#[test]
fn directories_are_searched_in_order() {
    sandbox(|| {
        run(&format!(
            "mkdir links own && cp {SHIM} own/ && ln -s ../own/iptables-shim links/iptables"
        ));
        for directory in ["links", "own", "set"] {
            script(&format!("{directory}/xtables-nft-multi"), &format!("echo {directory}"));
        }
        assert_eq!(run("IPTABLES_SHIM_BIN_DIR=set links/iptables"), "set\n");
        assert_eq!(run("PATH=$PWD/links:$PATH iptables"), "links\n");
        assert_eq!(run("rm links/xtables-nft-multi && links/iptables"), "own\n");
        reaches("rm own/xtables-nft-multi && links/iptables", Nft);
    });
}

#[test]
fn each_name_of_a_real_binary_is_found() {
    sandbox(|| {
        for name in ["xtables-multi", "ip6tables-legacy-save", "xtables-legacy-multi"] {
            script(&format!("bin/{name}"), &format!("echo {name}"));
            assert_eq!(
                run("IPTABLES_MODE=legacy IPTABLES_SHIM_BIN_DIR=bin ip6tables-save").trim(),
                name
            );
        }
    });
}

#[test]
fn a_missing_binary_is_an_error_and_the_other_backend_is_left_alone() {
    on_each_backend(|backend| {
        backend.hint();
        remove_binary(backend);
        refuses("iptables -A INPUT -j ACCEPT", 127, &format!("xtables-{backend}-multi"));
        refuses("IPTABLES_SHIM_BIN_DIR=/opt/v1.8.9 iptables --version", 127, "/opt/v1");
        assert_eq!(backend.other().rule_count(), 0);
    });
}

#[test]
fn a_guess_skips_a_backend_that_the_image_lacks() {
    on_each_backend(|backend| {
        let setting = host_root(backend.other());
        remove_binary(backend.other());
        decides_with(setting, backend, "default");
    });
}

#[test]
fn a_binary_that_cannot_run_is_status_126() {
    sandbox(|| {
        Nft.hint();
        let binary = Nft.binary();
        for damage in
            ["chmod 644 $file", "echo junk >$file; chmod 755 $file", "echo '#!/gone' >$file"]
        {
            run(&format!("file={binary}; {damage}"));
            refuses("iptables -S", 126, &binary);
        }
    });
}

#[test]
fn it_never_runs_itself_or_the_other_backend() {
    sandbox(|| {
        Nft.hint();
        remove_binary(Nft);
        for disguise in [
            "ln -s iptables-shim",
            "ln iptables-shim",
            "cp iptables-shim",
            "ln -s xtables-legacy-multi",
        ] {
            run(&format!(
                "cd /usr/sbin; for name in xtables-nft-multi iptables-nft; do rm -f $name; {disguise} $name; done"
            ));
            refuses("iptables --version", 127, "-nft");
        }
    });
}

#[test]
fn arptables_and_ebtables_follow_the_decision_where_they_can() {
    sandbox(|| {
        Legacy.hint();
        run("rm -f /usr/sbin/arptables-legacy* /usr/sbin/ebtables-legacy*");
        for name in ["arptables", "ebtables"] {
            relink(&format!("/usr/sbin/{name}"), SHIM);
            assert_eq!(run(&format!("{name} --version")), Nft.real(&format!("{name} --version")));
            script(&format!("/usr/sbin/{name}-legacy"), "echo legacy");
            assert_eq!(run(name), "legacy\n");
            assert!(run(&format!("IPTABLES_MODE=nft {name} --version")).contains("nf_tables"));
        }
        // nft's would list other rules than ebtables has written.
        relink("/usr/sbin/ebtables-save", SHIM);
        refuses("ebtables-save", 127, "ebtables-legacy-save");
        remove_binary(Nft);
        assert_eq!(run("IPTABLES_MODE=nft ebtables"), "legacy\n");
    });
}
