//! `runtime enable`, `disable` and `status`, on the engines' files. tests/e2e/engine-files.sh has the
//! real engines read them.

use std::fs;
use std::path::Path;

use predicates::str::contains;
use serde_json::{Value, json};

use crate::support::*;

const RUNTIMES: &str = "/etc/iptables-shim/runtimes";
const DOCKER: &str = "/etc/docker/daemon.json";
const CONTAINERD: &str = "/etc/containerd/config.toml";
const K3S: &str = "/var/lib/rancher/k3s/agent/etc/containerd";
const CRIO_DROP_IN: &str = "/etc/crio/crio.conf.d/zz-iptables-shim.conf";

const NVIDIA_DOCKER: &str = r#"{
    "log-opts": {"max-size": "10m"},
    "default-runtime": "nvidia",
    "runtimes": {"nvidia": {"path": "/usr/sbin/nvidia", "runtimeArgs": ["--debug"]}}
}"#;
const KUBEADM_CONTAINERD: &str = r#"version = 2 # as kubeadm's manual has it

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
    SystemdCgroup = true
"#;
const PACKAGED_CRIO: &str = r#"[crio.runtime]
default_runtime = "crun"

[crio.runtime.runtimes.crun]
runtime_path = "/usr/sbin/crun"
runtime_root = "/run/crun"
allowed_annotations = ["io.containers.trace-syscall"]

[crio.runtime.runtimes.crun.platform_runtime_paths]
"wasi/wasm32" = "/usr/sbin/crun-wasm"
"#;

/// Empty /etc and /var/lib, and stand-ins for the engines and their runtimes.
fn make_node() {
    run("mount -t tmpfs -o mode=755 tmpfs /etc && mount -t tmpfs -o mode=755 tmpfs /var/lib");
    for name in ["runc", "crun", "nvidia", "dockerd", "podman", "crio", "k3s"] {
        script(&format!("/usr/sbin/{name}"), &format!("echo {name} \"$@\""));
    }
    set_containerd_release("/usr/sbin", "1.7.27");
}

/// A configuration for each engine.
fn configure_all() {
    write(DOCKER, NVIDIA_DOCKER);
    write(CONTAINERD, KUBEADM_CONTAINERD);
    write("/etc/crio/crio.conf.d/10-crio.conf", PACKAGED_CRIO);
    let podman =
        "[engine]\nruntime = 'mine'\n[engine.runtimes]\nmine = ['/gone', '/usr/sbin/crun']\n";
    write("/etc/containers/containers.conf", podman);
    let imports = format!("version = 3\nimports = ['{K3S}/config-v3.toml.d/*.toml']\n");
    write(&format!("{K3S}/config.toml"), &imports);
    set_containerd_release("/var/lib/rancher/k3s/data/current/bin", "v2.1.5-k3s1");
    script("/var/lib/rancher/k3s/data/current/bin/runc", "echo bundled \"$@\"");
}

fn set_containerd_release(directory: &str, release: &str) {
    let line = format!("echo containerd github.com/containerd/containerd {release} 05044ec");
    script(&format!("{directory}/containerd"), &line);
}

fn write(path: &str, text: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

fn docker_settings() -> Value {
    serde_json::from_str(&read(DOCKER)).unwrap()
}

/// The engines' files and directories, with their modes and contents.
fn engines_files() -> String {
    run("find /etc /var/lib -path /etc/iptables-shim -prune -o -printf '%p %y %m %l\\n' \
        -type f -exec md5sum {} ';' | sort")
}

#[track_caller]
fn runtime(arguments: &str) -> String {
    run(&format!("iptables-shim runtime {arguments}"))
}

/// `enable` fails with this message, and writes nothing.
#[track_caller]
fn is_refused(engine: &str, message: &str) {
    let before = engines_files();
    sh(&format!("iptables-shim runtime enable {engine}"))
        .assert()
        .code(1)
        .stderr(contains(message));
    assert_eq!(engines_files(), before);
    assert!(!Path::new(RUNTIMES).exists());
}

#[test]
fn each_engine_gets_a_wrapper_for_its_own_runtime_and_then_its_files_back() {
    sandbox(|| {
        make_node();
        configure_all();
        run(&format!("chmod 640 {DOCKER}"));
        let before = engines_files();
        let engines = [
            ("docker", "docker-nvidia/iptables-shim-runc", "nvidia"),
            ("podman", "podman-crun/iptables-shim-crun", "crun"),
            ("containerd", "containerd-runc/iptables-shim-runc", "runc"),
            ("crio", "crio-crun/iptables-shim-crun", "crun"),
            ("k3s", "k3s-runc/iptables-shim-runc", "bundled"),
        ];
        let each_reaches_its_runtime = || {
            for (_, wrapper, real) in engines {
                assert_eq!(
                    run(&format!("{RUNTIMES}/{wrapper} state x")),
                    format!("{real} state x\n")
                );
            }
        };
        for (engine, wrapper, _) in engines {
            let diff = runtime(&format!("enable {engine} --dry-run"));
            assert!(diff.lines().any(|line| line.starts_with('+') && line.contains(wrapper)));
        }
        assert_eq!(engines_files(), before);
        assert!(!Path::new(RUNTIMES).exists());

        for (engine, ..) in engines {
            assert!(
                run(&format!("umask 077; iptables-shim runtime enable {engine}"))
                    .contains("IPTABLES_SHIM_INJECT=0")
            );
            assert!(runtime(&format!("enable {engine}")).contains(": unchanged"), "{engine}");
        }
        assert_eq!(runtime("status").matches(": enabled, in front of").count(), engines.len());
        assert_eq!(run("find /etc ! -perm -004 ! -name '*.undo.json'"), format!("{DOCKER}\n"));
        assert_eq!(run("find /etc -name '*.undo.json' -perm /077"), "");
        each_reaches_its_runtime();

        runtime("disable --dry-run");
        assert!(!runtime("status").contains("disabled"));
        runtime("disable");
        assert_eq!(engines_files(), before);
        assert_eq!(runtime("status").matches(": disabled, runs").count(), engines.len());
        fs::remove_file(SHIM).unwrap();
        each_reaches_its_runtime();
    });
}

#[test]
fn a_file_that_did_not_exist_is_removed_and_a_link_stays_a_link() {
    sandbox(|| {
        make_node();
        write("/etc/managed/containerd.toml", &KUBEADM_CONTAINERD.replace('\n', "\r\n"));
        run(&format!("mkdir /etc/containerd && ln -s ../managed/containerd.toml {CONTAINERD}"));
        let before = engines_files();
        runtime("enable docker");
        runtime("enable containerd");
        assert_eq!(docker_settings()["default-runtime"], "iptables-shim-runc");
        let edited = read("/etc/managed/containerd.toml");
        assert!(
            edited.contains("iptables-shim-runc\"\r\n")
                && !edited.replace("\r\n", "").contains('\n')
        );
        runtime("disable");
        assert_eq!(engines_files(), before);
    });
}

#[test]
fn disable_keeps_what_was_changed_since_enable() {
    sandbox(|| {
        make_node();
        configure_all();
        runtime("enable docker");
        runtime("enable containerd");
        assert_eq!(
            docker_settings()["runtimes"]["iptables-shim-nvidia"]["runtimeArgs"],
            json!(["--debug"])
        );
        run(&format!("sed -i 's/10m/20m/; s/= true/= false/' {DOCKER} {CONTAINERD}"));
        runtime("disable");
        let wanted: Value = serde_json::from_str(&NVIDIA_DOCKER.replace("10m", "20m")).unwrap();
        assert_eq!(docker_settings(), wanted);
        assert_eq!(read(CONTAINERD), KUBEADM_CONTAINERD.replace("= true", "= false"));
    });
}

#[test]
fn docker_keeps_the_entry_while_a_container_names_it() {
    sandbox(|| {
        make_node();
        write(DOCKER, "{\"data-root\": \"/var/lib/elsewhere\"}");
        let before = read(DOCKER);
        runtime("enable docker");
        let container = "/var/lib/elsewhere/containers/0123";
        write(&format!("{container}/hostconfig.json"), r#"{"Runtime":"iptables-shim-runc"}"#);
        write(&format!("{container}/config.v2.json"), r#"{"Name":"/vpn"}"#);
        for _ in 0..2 {
            assert!(runtime("disable docker").contains("these containers name it: vpn"));
            assert!(runtime("status docker").contains("an entry for the wrapper remains"));
            let settings = docker_settings();
            assert_eq!(settings["default-runtime"], "runc");
            let path = settings["runtimes"]["iptables-shim-runc"]["path"].as_str().unwrap();
            assert_eq!(run(&format!("{path} start")), "runc start\n");
        }
        fs::remove_dir_all(container).unwrap();
        runtime("disable docker");
        assert_eq!(read(DOCKER), before);
        assert_eq!(runtime("status docker"), "docker: disabled, runs runc\n");
    });
}

#[test]
fn crio_gets_the_whole_table_again() {
    sandbox(|| {
        make_node();
        configure_all();
        runtime("enable crio");
        let drop_in: toml_edit::DocumentMut = read(CRIO_DROP_IN).parse().unwrap();
        let table = &drop_in["crio"]["runtime"]["runtimes"]["crun"];
        assert_eq!(table["runtime_root"].as_str(), Some("/run/crun"));
        assert_eq!(table["allowed_annotations"][0].as_str(), Some("io.containers.trace-syscall"));
        assert_eq!(
            table["platform_runtime_paths"]["wasi/wasm32"].as_str(),
            Some("/usr/sbin/crun-wasm")
        );
    });
}

#[test]
fn a_wrapper_that_containers_may_name_keeps_its_runtime() {
    sandbox(|| {
        make_node();
        write(CONTAINERD, KUBEADM_CONTAINERD);
        runtime("enable containerd");
        runtime("disable containerd");
        script("/var/lib/other/runc", "echo other");
        fs::rename("/var/lib/other", "/var/lib/it's").unwrap();
        write(CONTAINERD, &format!("{KUBEADM_CONTAINERD}binaryname = \"/var/lib/it's/runc\"\n"));
        runtime("enable containerd");
        assert!(
            read(CONTAINERD)
                .contains("binaryname = \"/etc/iptables-shim/runtimes/containerd-runc+2/")
        );
        runtime("disable containerd");
        assert_eq!(run(&format!("{RUNTIMES}/containerd-runc/iptables-shim-runc")), "runc\n");
        assert_eq!(run(&format!("{RUNTIMES}/containerd-runc+2/iptables-shim-runc")), "other\n");
    });
}

#[test]
fn what_cannot_be_parsed_or_wrapped_is_not_touched() {
    sandbox(|| {
        make_node();
        configure_all();
        let refuses_file = |engine, path: &str, text: &str, message| {
            let old = fs::read_to_string(path);
            write(path, text);
            is_refused(engine, message);
            old.map_or_else(|_| fs::remove_file(path).unwrap(), |old| write(path, &old));
        };
        refuses_file("docker", DOCKER, "{\n\"debug\": true,\n}", "line 3");
        refuses_file("docker", DOCKER, "[]", "cannot parse");
        refuses_file("docker", DOCKER, r#"{"runtimes": []}"#, "runtimes an object");
        refuses_file("docker", DOCKER, r#"{"runtimes": {}, "runtimes": {}}"#, "a key twice");
        refuses_file(
            "docker",
            DOCKER,
            &NVIDIA_DOCKER.replace("sbin/nvidia", "gone"),
            "cannot find",
        );
        refuses_file("docker", DOCKER, &NVIDIA_DOCKER.replace("nvidia", "runsc"), "do not share");
        refuses_file(
            "docker",
            "/etc/sysconfig/docker",
            "OPTIONS=--add-runtime a=b",
            "would not start",
        );
        refuses_file("containerd", CONTAINERD, "version = 2\n[plugins\n", "line 2");
        refuses_file("containerd", CONTAINERD, "version = 2\nplugins = 1", "must be a table");
        refuses_file("containerd", CONTAINERD, "disabled_plugins = ['cri']", "disables the CRI");
        refuses_file("containerd", CONTAINERD, "imports = ['conf.d/*.toml']", "make it absolute");
        let kata = KUBEADM_CONTAINERD.replace("runc.v2", "kata.v2");
        refuses_file("containerd", CONTAINERD, &kata, "calls no runc");
        refuses_file("podman", "/etc/containers/containers.conf", "engine.runtime = 1", "a string");
        refuses_file("crio", "/etc/crio/crio.conf.d/zzz", PACKAGED_CRIO, "would override");
        refuses_file("k3s", &format!("{K3S}/config.toml"), "version = 3", "imports no drop-ins");
        is_refused("", "name the engine");
        run("mkdir -p /var/lib/top/bin; cp /usr/sbin/iptables-shim /var/lib/top/bin/");
        // In a user namespace there is no other user to give a directory to.
        if sh("chown 7 /var/lib/top").output().unwrap().status.success() {
            for change in [":", "chown 0:7 /var/lib/top; chmod g+w /var/lib/top"] {
                let enable =
                    format!("{change}; /var/lib/top/bin/iptables-shim runtime enable docker");
                sh(&enable).assert().code(1).stderr(contains("another user could replace"));
            }
        }
        run("chmod o+w /usr/sbin");
        is_refused("docker", "another user could replace");
    });
}

#[test]
fn disable_stops_the_wrapper_though_the_file_cannot_be_parsed() {
    sandbox(|| {
        make_node();
        runtime("enable docker");
        write(DOCKER, "{");
        sh("iptables-shim runtime disable").assert().code(1).stderr(contains("cannot parse"));
        assert_eq!(read(DOCKER), "{");
        fs::remove_file(SHIM).unwrap();
        assert_eq!(run(&format!("{RUNTIMES}/docker-runc/iptables-shim-runc")), "runc\n");
    });
}

#[test]
fn containers_start_with_their_own_runtime_without_the_shim_or_the_record() {
    sandbox(|| {
        make_node();
        configure_all();
        runtime("enable docker");
        let create = format!("{RUNTIMES}/docker-nvidia/iptables-shim-runc create x");
        run(&format!("mv {SHIM} /usr/sbin/moved"));
        sh(&create).assert().success().stdout("nvidia create x\n");
        run("mkdir elsewhere; cp /usr/sbin/moved elsewhere/iptables-shim");
        let status = "elsewhere/iptables-shim runtime status docker";
        sh(status).assert().code(1).stdout(contains("containers start without it"));

        run(&format!("mv /usr/sbin/moved {SHIM}; rm {RUNTIMES}/docker-nvidia/record.json"));
        sh(&create).assert().stdout("nvidia create x\n").stderr(contains("record.json is missing"));
    });
}

#[test]
fn dockers_containerd_is_no_engine_of_its_own() {
    sandbox(|| {
        make_node();
        write(CONTAINERD, "disabled_plugins = ['cri']");
        assert!(!runtime("status").contains("\ncontainerd:"));
        fs::remove_file(CONTAINERD).unwrap();
        assert!(runtime("status").contains("containerd: disabled"));

        write("child", "./containerd -c ': >started; sleep 900; :' --config /run/docker/c.toml; :");
        run("cp /bin/sh dockerd; cp /bin/sh containerd; ./dockerd child >/dev/null 2>&1 &");
        eventually("containerd", || Path::new("started").exists());
        assert!(!runtime("status").contains("\ncontainerd:"));
        is_refused("", "docker, podman, crio");
        is_refused("containerd", "name the engine docker");
    });
}

#[test]
fn a_lost_wrapper_is_reported_and_made_again() {
    sandbox(|| {
        make_node();
        configure_all();
        runtime("enable containerd");
        run("rm -r /etc/iptables-shim");
        sh("iptables-shim runtime status").assert().code(1).stdout(contains("containerd: broken"));
        runtime("enable containerd");
        assert_eq!(runtime("status containerd"), "containerd: enabled, in front of runc\n");
        runtime("disable containerd");
        assert_eq!(read(CONTAINERD), KUBEADM_CONTAINERD);
    });
}

#[test]
fn doctor_fails_on_a_wrapper_that_cannot_run_and_its_fix_works() {
    sandbox(|| {
        make_node();
        configure_all();
        let finding =
            || json("iptables-shim doctor --only runtime --format json")["checks"][0].clone();
        assert_eq!(finding()["status"], "skip");
        runtime("enable crio");
        assert_eq!(finding()["status"], "ok");

        let wrapper = format!("{RUNTIMES}/crio-crun/enabled/iptables-shim-crun");
        script("/usr/sbin/older-shim", "echo iptables-shim 0.1.0");
        let faults = [
            format!("ln -sf /gone {wrapper}"),
            format!("ln -sf /usr/sbin/older-shim {wrapper}"),
            "rm -r /etc/iptables-shim".into(),
        ];
        for fault in faults {
            run(&fault);
            let failure = finding();
            assert_eq!(failure["status"], "fail", "{fault}");
            run(failure["fix"].as_str().unwrap());
            assert_eq!(finding()["status"], "ok", "{fault}");
        }

        write(CONTAINERD, &format!("{KUBEADM_CONTAINERD}BinaryName = '/gone/iptables-shim-runc'"));
        assert_eq!(finding()["status"], "fail");
    });
}

#[test]
fn enable_names_the_containers_to_create_again() {
    sandbox(|| {
        make_node();
        Nft.kubelet();
        assert!(runtime("enable docker --dry-run").contains("no running container disagrees"));
        // A mount namespace with a root of its own, whose iptables is legacy.
        run("mkdir -p image/usr/sbin && cd image && cp /usr/sbin/xtables-legacy-multi usr/sbin/
            ln -s xtables-legacy-multi usr/sbin/iptables
            cp -L --parents /bin/sleep $(ldd /bin/sleep | grep -o '/[^ ]*') .
            unshare --mount chroot . /bin/sleep 900 >/dev/null 2>&1 & echo $! >../pid");
        let pid = read("pid").trim().to_owned();
        eventually("the container", || read(&format!("/proc/{pid}/comm")) == "sleep\n");
        assert!(runtime("enable docker").contains(&format!("(PID {pid}) disagrees")));
    });
}

#[test]
fn a_kill_at_any_write_leaves_a_working_engine() {
    sandbox(|| {
        make_node();
        configure_all();
        let before = engines_files();
        for engine in ["containerd", "crio"] {
            let reset = |verb| {
                runtime(&format!("disable {engine}"));
                run("find /etc -name .iptables-shim.new -delete; rm -rf /etc/iptables-shim");
                assert_eq!(engines_files(), before);
                if verb == "disable" {
                    runtime(&format!("enable {engine}"));
                }
            };
            for verb in ["enable", "disable"] {
                let command = format!("iptables-shim runtime {verb} {engine}");
                reset(verb);
                let mut calls = strace::calls(&command, "runtime.lock");
                let writes = ["write", "rename", "symlink", "unlink", "mkdir"];
                calls.retain(|call| writes.iter().any(|name| call.name.starts_with(name)));
                assert!(calls.len() > 3);
                for call in calls {
                    reset(verb);
                    call.tamper(&command, "signal=KILL", false);
                    // This parses every file that the engine would, and checks the wrapper that they name.
                    runtime(&format!("status {engine}"));
                }
            }
            reset("enable");
        }
    });
}
