//! The built binary, as far as it can be tried with no privilege, no namespace and no iptables.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use assert_cmd::Command;
use predicates::str::starts_with;
use tempfile::TempDir;

/// A directory with `iptables-save` linked to the shim, and a stand-in for the nft binary alone.
fn directory_with_nft() -> TempDir {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    symlink(env!("CARGO_BIN_EXE_iptables-shim"), directory.path().join("iptables-save")).unwrap();
    let real = directory.path().join("xtables-nft-multi");
    fs::write(&real, "#!/bin/sh\necho \"$@\"\nexit 3\n").unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o755)).unwrap();
    directory
}

// One test, since a script cannot be run while another thread's child still holds it open for writing.
#[test]
fn a_forced_backend_runs_its_real_binary_or_says_why_not() {
    let directory = directory_with_nft();
    let call = |mode| {
        Command::new(directory.path().join("iptables-save"))
            .args(["-t", "nat"])
            .env_clear()
            .env("IPTABLES_MODE", mode)
            .env("IPTABLES_SHIM_BIN_DIR", directory.path())
            .assert()
    };
    call("nft").code(3).stdout("-t nat\n").stderr("");
    call("legacy").code(127).stderr(starts_with("iptables-shim:"));
    call("neither").code(2).stderr(starts_with("iptables-shim:"));
}
