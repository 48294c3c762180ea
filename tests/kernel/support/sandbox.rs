//! A throwaway host: the test runs itself again as PID 1 of new network, mount and PID namespaces.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use super::{Backend, NAMES, SHIM, relink, run};

/// Set, to the backend under test, in the inner run.
const INSIDE: &str = "SHIM_TEST_INSIDE";
pub const WORK: &str = "/run/work";
/// Where a test finds dpkg's database. Its usual place is empty.
pub const MACHINES_DPKG: &str = "/run/dpkg-original";
const NO_NAMESPACES: &str = "Run as root, or allow unprivileged user namespaces. \
    Ubuntu 24.04 forbids them by the sysctl kernel.apparmor_restrict_unprivileged_userns.";

pub fn sandbox<F: FnOnce()>(test: F) {
    enter::<F>(&[Backend::Nft], |_| test());
}

/// Runs the test on a new host for each backend.
pub fn on_each_backend<F: FnOnce(Backend)>(test: F) {
    enter::<F>(&Backend::BOTH, test);
}

fn enter<F>(backends: &[Backend], test: impl FnOnce(Backend)) {
    if let Ok(name) = std::env::var(INSIDE) {
        set_up_host();
        return test(*backends.iter().find(|backend| backend.to_string() == name).unwrap());
    }
    // The type of a closure is named after the test that holds it.
    let name =
        std::any::type_name::<F>().split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    let shim = std::env::var_os("SHIM").unwrap_or(env!("CARGO_BIN_EXE_iptables-shim").into());
    for backend in backends {
        let mut command = assert_cmd::Command::new("unshare");
        if !nix::unistd::geteuid().is_root() {
            // Two steps: the legacy table lists are root's only if root is mapped before they are made.
            command.args(["--map-root-user", "unshare"]);
        }
        let output = command
            .args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .arg(std::env::current_exe().unwrap())
            .args([name, "--exact", "--include-ignored"])
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name.starts_with("SHIM_TEST_")))
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("SHIM", fs::canonicalize(&shim).unwrap())
            .env(INSIDE, backend.to_string())
            .timeout(Duration::from_secs(900))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let hint = if said.starts_with("unshare:") { NO_NAMESPACES } else { "" };
        assert!(
            output.status.success() && said.contains(" 1 passed;"),
            "on {backend}:\n{said}{hint}"
        );
    }
}

/// An empty /run and /dev/shm, and a private /usr/sbin in which the six names lead to the shim.
fn set_up_host() {
    assert_eq!(std::process::id(), 1, "{INSIDE} is for the sandbox's own use");
    let shim = fs::read(std::env::var_os("SHIM").unwrap()).unwrap();
    run("mount -t tmpfs -o mode=755 tmpfs /run && mount -t tmpfs -o mode=1777 tmpfs /dev/shm");
    run(&format!("mkdir -m 1777 {WORK}"));
    std::env::set_current_dir(WORK).unwrap();

    // Links to the machine's programs stand in for an overlay, which not every user can mount.
    let (original, private) = (Path::new("/run/sbin-original"), Path::new("/run/sbin"));
    run("mkdir /run/sbin-original /run/sbin && mount --bind /usr/sbin/ /run/sbin-original");
    for entry in fs::read_dir(original).unwrap().map(Result::unwrap) {
        let (path, copy) = (entry.path(), private.join(entry.file_name()));
        match fs::read_link(&path) {
            _ if path.to_string_lossy().contains("iptables-shim") => {}
            Ok(target) => symlink(target, copy).unwrap(),
            Err(_) if path.to_string_lossy().contains("xtables-") => {
                _ = fs::copy(path, copy).unwrap()
            }
            Err(_) => symlink(path, copy).unwrap(),
        }
    }
    run("mount --bind /run/sbin /usr/sbin/");
    // `install` would record its diversions in the machine's own database.
    run(&format!(
        "[ ! -d /var/lib/dpkg ] || {{
            mkdir {MACHINES_DPKG} && mount --bind -o ro /var/lib/dpkg {MACHINES_DPKG}
            mount -t tmpfs tmpfs /var/lib/dpkg
        }}"
    ));
    fs::write(SHIM, shim).unwrap();
    run(&format!("chmod 755 {SHIM} && ip link set lo up"));
    for name in NAMES {
        relink(&format!("/usr/sbin/{name}"), SHIM);
    }
}

/// Puts a private, writable copy in the place of a directory.
pub fn make_private(directory: &str) {
    run(&format!(
        "copy=$(mktemp -d /run/copy.XXXXXX) && chmod 755 $copy && cp -RP {directory}/. $copy && mount --bind $copy {directory}"
    ));
}

pub fn make_read_only(directory: &str) {
    run(&format!("mount -o remount,bind,ro {directory}"));
}
