//! In the place of Kubernetes' iptables-wrapper and of k3s's scripts.

use predicates::str::is_match;

use crate::alternatives::stock_debian;
use crate::support::*;

const WRAPPER: &str = "/usr/sbin/iptables-wrapper";

/// The wrapper's life: undecided until the first call, and pinned after it.
fn pins_on_first_use(backend: Backend, binary: &str) {
    all_lead_to("/usr/sbin", WRAPPER);
    backend.hint();
    backend.other().rules(2);
    run("IPTABLES_SHIM_PIN=1 iptables -L");
    all_lead_to("/usr/sbin", binary);
}

#[test]
fn as_the_wrapper_by_its_install_command() {
    on_each_backend(|backend| {
        stock_debian();
        run(&format!("mv {SHIM} {WRAPPER} && {WRAPPER} install"));
        pins_on_first_use(backend, &backend.kept());
    });
}

#[test]
fn as_the_wrapper_through_alternatives() {
    on_each_backend(|backend| {
        stock_debian();
        run(&format!(
            "mv {SHIM} {WRAPPER}
            for name in iptables ip6tables; do
                update-alternatives --install /usr/sbin/$name $name {WRAPPER} 100 \
                    --slave /usr/sbin/$name-save $name-save {WRAPPER} --slave /usr/sbin/$name-restore $name-restore {WRAPPER}
            done"
        ));
        pins_on_first_use(backend, &backend.binary());
    });
}

/// A bundle's `bin/aux`, with the shim in the place of both scripts.
fn k3s_bundle() {
    run(&format!(
        "mkdir aux && cp /usr/sbin/xtables-*-multi aux/ && mv {SHIM} aux/iptables-detect.sh"
    ));
    relink("aux/xtables-set-mode.sh", "iptables-detect.sh");
    NAMES.iter().for_each(|name| relink(&format!("aux/{name}"), "iptables-detect.sh"));
}

#[test]
fn as_k3ss_detect_script() {
    on_each_backend(|backend| {
        k3s_bundle();
        backend.hint();
        remove_binary(backend);
        reaches("PATH=$PWD/aux:$PATH iptables", backend);
        let line =
            format!("^mode is {backend} detected via kubelet and containerized is (true|false)\n$");
        sh("aux/iptables-detect.sh").assert().success().stdout(is_match(line).unwrap());
        assert!(run("IPTABLES_SHIM_HOST_ROOT=/ aux/iptables-detect.sh").ends_with("is false\n"));
        assert!(run("IPTABLES_SHIM_HOST_ROOT=aux aux/iptables-detect.sh").ends_with("is true\n"));
    });
}

#[test]
fn as_k3ss_set_mode_script() {
    sandbox(|| {
        k3s_bundle();
        run("PATH=$PWD/aux:$PATH xtables-set-mode.sh -m legacy");
        all_lead_to("aux", "aux/xtables-legacy-multi");
        run("aux/xtables-set-mode.sh --force --mode nft");
        assert_eq!(run("readlink aux/ip6tables-save"), "xtables-nft-multi\n");
        for arguments in ["", "-m", "-m auto", "--what"] {
            sh(&format!("aux/xtables-set-mode.sh {arguments}")).assert().code(1);
        }
    });
}
