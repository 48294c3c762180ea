//! `uninstall` undoes what the first release did. The fixtures are the version 1 records that commit
//! 7d1d981 wrote, byte for byte, so never regenerate them. Each test makes the links that it made.

use std::fs;

use crate::alternatives::{state, stock_debian};
use crate::install::mixed_directory;
use crate::support::*;

/// Links the six names in `directory` to `target`.
fn link_names(directory: &str, target: &str) {
    NAMES.iter().for_each(|name| relink(&format!("{directory}/{name}"), target));
}

/// The state after `install --force` over links, a file and missing names, perhaps pinned since.
fn undoes_plain_links(record: &str, target: &str) {
    let before = mixed_directory();
    run("mv bin/ip6tables bin/ip6tables.before-shim");
    link_names("bin", target);
    fs::write("bin/.iptables-shim.json", record).unwrap();

    sh("bin/iptables-shim uninstall").assert().success().stderr("");
    assert_eq!(listing("bin"), before);
}

/// The state after `install --alternatives`, where iptables had been set by hand and ip6tables had not.
fn undoes_alternatives(record: &str, pinned_to: Option<&str>) {
    stock_debian();
    run("update-alternatives --set iptables /usr/sbin/iptables-legacy");
    let before = state();
    run(&format!(
        "for name in iptables ip6tables; do
            update-alternatives --install /usr/sbin/$name $name {SHIM} 100 \
                --slave /usr/sbin/$name-save $name-save {SHIM} --slave /usr/sbin/$name-restore $name-restore {SHIM}
        done
        update-alternatives --set iptables {SHIM}"
    ));
    all_lead_to("/usr/sbin", SHIM);
    if let Some(target) = pinned_to {
        link_names("/usr/sbin", target);
    }
    fs::write("/usr/sbin/.iptables-shim.json", record).unwrap();

    sh("iptables-shim uninstall").assert().success().stderr("");
    assert_eq!(state(), before);
}

#[test]
fn links_and_a_backup() {
    let record = include_str!("fixtures/record-v1/installed.json");
    sandbox(|| undoes_plain_links(record, "iptables-shim"));
}

#[test]
fn a_later_install_adds_to_it() {
    sandbox(|| {
        let before = mixed_directory();
        run("mv bin/ip6tables bin/ip6tables.before-shim");
        link_names("bin", "iptables-shim");
        let record = include_str!("fixtures/record-v1/installed.json");
        fs::write("bin/.iptables-shim.json", record).unwrap();

        run("bin/iptables-shim install");
        assert_eq!(json("cat bin/.iptables-shim.json")["version"], 2);
        all_lead_to("bin", "bin/xtables-nft-multi");
        run("bin/iptables-shim uninstall");
        assert_eq!(listing("bin"), before);
    });
}

#[test]
fn pinned_links() {
    let record = include_str!("fixtures/record-v1/pinned.json");
    sandbox(|| undoes_plain_links(record, "xtables-legacy-multi"));
}

#[test]
fn alternatives() {
    let record = include_str!("fixtures/record-v1/alternatives.json");
    sandbox(|| undoes_alternatives(record, None));
}

#[test]
fn pinned_alternatives() {
    let record = include_str!("fixtures/record-v1/alternatives-pinned.json");
    sandbox(|| undoes_alternatives(record, Some("xtables-nft-multi")));
}
