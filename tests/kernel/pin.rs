//! `pin` and `IPTABLES_SHIM_PIN`.

use crate::support::*;

#[test]
fn pin_follows_the_host_and_install_unpins() {
    on_each_backend(|backend| {
        backend.rules(1);
        run("iptables-shim install --all && iptables-shim pin");
        all_lead_to("/usr/sbin", &backend.kept());
        run(&format!("iptables-shim pin {}", backend.other()));
        all_lead_to("/usr/sbin", &backend.other().kept());
        assert_ne!(run("realpath /usr/sbin/ebtables").trim(), SHIM);
        assert_eq!(json("iptables-shim explain --json")["pinned"], backend.other().to_string());
        run("iptables-shim install");
        all_lead_to("/usr/sbin", SHIM);
        assert_eq!(run("realpath /usr/sbin/ebtables").trim(), SHIM);
        assert!(json("iptables-shim explain --json")["pinned"].is_null());
    });
}

#[test]
fn pin_refuses_a_guess_and_a_missing_binary() {
    sandbox(|| {
        refuses("iptables-shim pin", 1, "only a guess");
        remove_binary(Legacy);
        refuses("iptables-shim pin legacy", 127, "xtables-legacy-multi");
        sh("iptables-shim pin legasy").assert().code(2);
        all_lead_to("/usr/sbin", SHIM);
    });
}

#[test]
fn the_setting_pins_only_once_kubelet_decides() {
    sandbox(|| {
        reaches("IPTABLES_SHIM_PIN=1 iptables", Nft);
        Legacy.rules(1);
        reaches("IPTABLES_SHIM_PIN=1 iptables", Legacy);
        Legacy.hint();
        reaches("IPTABLES_SHIM_PIN=1 IPTABLES_MODE=nft iptables", Nft);
        reaches("iptables", Legacy);
        all_lead_to("/usr/sbin", SHIM);
        reaches("IPTABLES_SHIM_PIN=1 iptables", Legacy);
        all_lead_to("/usr/sbin", &Legacy.binary());
        run("iptables-shim uninstall");
        all_lead_to("/usr/sbin", SHIM);
    });
}

#[test]
fn pinning_under_concurrent_calls_drops_none() {
    on_each_backend(|backend| {
        backend.hint();
        run("iptables-shim install");
        for _ in 0..4 {
            let said = run(
                "for call in $(seq 48); do { IPTABLES_SHIM_PIN=1 iptables --version 2>&1 || echo failed; } & done; wait",
            );
            assert_eq!(said, backend.real("iptables --version").repeat(48));
            all_lead_to("/usr/sbin", &backend.kept());
            run("iptables-shim install");
        }
    });
}

#[test]
fn a_call_that_cannot_pin_goes_on_in_silence() {
    sandbox(|| {
        Legacy.hint();
        reaches("IPTABLES_SHIM_PIN=1 flock /usr/sbin iptables", Legacy);
        reaches("ulimit -f 0 && IPTABLES_SHIM_PIN=1 iptables", Legacy);
        make_read_only("/usr/sbin");
        reaches("IPTABLES_SHIM_PIN=1 iptables", Legacy);
        all_lead_to("/usr/sbin", SHIM);
    });
}

#[test]
fn a_tie_of_hints_is_not_pinned() {
    sandbox(|| {
        Legacy.kubelet();
        Nft.kubelet();
        reaches("IPTABLES_SHIM_PIN=1 iptables", Nft);
        refuses("iptables-shim pin", 1, "only a guess");
        all_lead_to("/usr/sbin", SHIM);
    });
}
