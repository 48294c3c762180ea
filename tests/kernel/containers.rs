//! `containers`, and doctor's use of it, with containers that the real crun runs.

use std::fs;

use predicates::str::{contains, is_match};
use serde_json::{Value, json};

use crate::support::*;

const BOTH_CAPABILITIES: [&str; 2] = ["CAP_NET_ADMIN", "CAP_NET_RAW"];
const BAN: &str = "iptables -A INPUT -s 192.0.2.7 -j DROP";

/// A node from which the machine's cgroups are hidden.
fn node(backend: Backend) {
    backend.kubelet();
    run("touch /run/xtables.lock && mount -t tmpfs -o ro tmpfs /sys/fs/cgroup");
}

/// An image with this machine's iptables, to run in the host's network with both capabilities.
struct Bundle {
    name: &'static str,
    runtime: &'static str,
    config: Value,
}

impl Bundle {
    fn new(name: &'static str, backend: Backend) -> Self {
        run(&format!(
            "mkdir -p {name}/rootfs && cd {name}/rootfs && mkdir -p usr/sbin usr/bin run
             cp /usr/sbin/xtables-legacy-multi /usr/sbin/xtables-nft-multi usr/sbin/
             cp /bin/sh /bin/sleep usr/bin/ && ln -s usr/bin bin && ln -s usr/sbin sbin
             for link in {}; do ln -s {} usr/sbin/$link; done",
            NAMES.join(" "),
            backend.binary()
        ));
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {"cwd": "/", "env": ["PATH=/usr/sbin:/usr/bin"], "user": {"uid": 0, "gid": 0}},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {"namespaces": [{"type": "mount"}, {"type": "pid"}]},
        });
        let libraries = ["/lib", "/lib64", "/usr/lib"].into_iter();
        let present = libraries.filter(|path| fs::exists(path).unwrap());
        let bundle = Self { name, runtime: "crun", config }.capabilities(&BOTH_CAPABILITIES);
        present.fold(bundle, |bundle, path| bundle.mount(path, path))
    }

    fn capabilities(mut self, set: &[&str]) -> Self {
        self.config["process"]["capabilities"] =
            json!({"bounding": set, "effective": set, "permitted": set});
        self
    }

    fn add(mut self, list: &str, item: Value) -> Self {
        self.config.pointer_mut(list).unwrap().as_array_mut().unwrap().push(item);
        self
    }

    fn mount(self, source: &str, destination: &str) -> Self {
        let options = ["bind", "ro"];
        self.add(
            "/mounts",
            json!({"source": source, "destination": destination, "options": options}),
        )
    }

    fn with_lock(self) -> Self {
        self.mount("/run/xtables.lock", "/run/xtables.lock")
    }

    fn variable(self, assignment: &str) -> Self {
        self.add("/process/env", assignment.into())
    }

    fn own_network(self) -> Self {
        self.add("/linux/namespaces", json!({"type": "network"}))
    }

    /// Runs a script on the host, in the image's root directory.
    fn edit(self, script: &str) -> Self {
        run(&format!("cd {}/rootfs; {script}", self.name));
        self
    }

    fn installed(self) -> Self {
        self.edit(&format!("cp {SHIM} usr/sbin/ && chroot . {SHIM} install"))
    }

    fn start(self) -> u64 {
        self.start_with(":")
    }

    /// Returns the container's PID, once `script` has run in it.
    fn start_with(mut self, script: &str) -> u64 {
        let Self { name, runtime, .. } = self;
        self.config["process"]["args"] = json!(["sh", "-ec", format!("{script}; exec sleep 900")]);
        fs::write(format!("{name}/config.json"), self.config.to_string()).unwrap();
        run(&format!(
            "{runtime} --root /run/crun --cgroup-manager disabled run --detach --bundle {name} \
                --pid-file $PWD/{name}/pid {name} </dev/null >{name}/log 2>&1 || ! cat {name}/log"
        ));
        wait_for_sleep(&format!("{name}/pid"))
    }
}

fn wait_for_sleep(pid_file: &str) -> u64 {
    let pid = || fs::read_to_string(pid_file).unwrap_or_default().trim().to_owned();
    let name = || fs::read_to_string(format!("/proc/{}/comm", pid())).unwrap_or_default();
    eventually(pid_file, || name() == "sleep\n");
    pid().parse().unwrap()
}

/// The container's row, or null.
fn row(pid: u64) -> Value {
    let report = json("iptables-shim containers --json");
    let rows = report["containers"].as_array().unwrap();
    rows.iter().find(|row| row["pid"] == pid).cloned().unwrap_or_default()
}

#[track_caller]
fn listed(pid: u64, status: &str, cause: &str) -> Value {
    let row = row(pid);
    assert!(row["status"] == status && row["cause"].as_str().unwrap().contains(cause), "{row:#}");
    row
}

#[test]
#[ignore = "needs root, for crun"]
fn the_other_backend_is_a_warning_until_it_holds_rules() {
    on_each_backend(|backend| {
        node(backend);
        let proxy = Bundle::new("proxy", backend).with_lock().start();
        let web = Bundle::new("web", backend.other()).capabilities(&[]).start();
        let bare = Bundle::new("bare", backend.other()).edit("rm usr/sbin/*").start();
        let sidecar = Bundle::new("sidecar", backend.other()).own_network().start_with(BAN);
        let agent = Bundle::new("agent", backend.other()).start();
        assert_eq!(listed(proxy, "ok", "")["agrees"], "luck");
        assert_eq!(listed(sidecar, "ok", "")["network"], "own");
        assert_eq!([row(web), row(bare)], [Value::Null, Value::Null]);
        listed(agent, "warn", "no rules yet");
        run("iptables-shim containers");

        let vpn = Bundle::new("vpn", backend.other()).start_with(BAN);
        assert_eq!(listed(vpn, "fail", "holds rules")["iptables"], backend.other().binary());
        listed(proxy, "ok", "");
        let before = kernel_state();
        sh("iptables-shim containers").assert().code(1).stdout(contains(format!("(PID {vpn})")));
        assert_eq!(kernel_state(), before);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn the_shim_agrees_unless_it_is_forced_astray() {
    on_each_backend(|backend| {
        node(backend);
        let other = backend.other();
        let installed = Bundle::new("installed", other).installed().with_lock().start_with(BAN);
        let mounted = Bundle::new("mounted", other)
            .mount(SHIM, &other.binary())
            .mount("/usr/sbin", "/.iptables-shim/host/usr/sbin")
            .mount("/run/xtables.lock", "/.iptables-shim/host/run/xtables.lock")
            .start();
        let forced = Bundle::new("forced", backend).installed();
        let forced = forced.variable(&format!("IPTABLES_MODE={other}")).start();
        let halved = Bundle::new("halved", other).edit(&format!("rm .{}", backend.binary()));
        let halved = halved.installed().start();
        assert_eq!(backend.rule_count(), 1);
        assert_eq!(listed(installed, "ok", "")["agrees"], "installed");
        assert_eq!(listed(mounted, "ok", "")["agrees"], "mounted");
        listed(forced, "warn", "IPTABLES_MODE");
        listed(halved, "warn", &format!("no {backend} binary"));
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn legacy_needs_the_very_lock_that_the_host_takes() {
    sandbox(|| {
        node(Legacy);
        let own = Bundle::new("own", Legacy).start_with(BAN);
        let file = Bundle::new("file", Legacy).with_lock().start();
        let directory = Bundle::new("directory", Legacy).mount("/run", "/host-run");
        let directory = directory.variable("XTABLES_LOCKFILE=/host-run/xtables.lock").start();
        listed(own, "warn", "lock");
        listed(file, "ok", "");
        listed(directory, "ok", "");

        // Before 1.8.6, iptables did not know the variable.
        let make_old = "sed -i s/XTABLES_LOCKFILE/XTABLES_UNHEEDED/ usr/sbin/xtables-legacy-multi";
        let old = |name| Bundle::new(name, Legacy).edit(make_old);
        let named = old("named").mount("/run", "/host-run");
        listed(named.variable("XTABLES_LOCKFILE=/host-run/xtables.lock").start(), "warn", "lock");
        relink("iptables-shim-crun", SHIM);
        let wrapped = |name| Bundle { runtime: "./iptables-shim-crun", ..old(name) };
        listed(wrapped("locked").start(), "ok", "");
        run("mkdir volume");
        let unlocked = wrapped("unlocked").mount("/run/work/volume", "/run").start();
        assert_eq!(listed(unlocked, "warn", "lock")["agrees"], "injected");

        fs::remove_file("/run/xtables.lock").unwrap();
        listed(file, "warn", "lock");
        listed(directory, "ok", "");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn commands_are_found_as_the_container_finds_them() {
    sandbox(|| {
        node(Nft);
        let ahead = Bundle::new("ahead", Nft)
            .edit("mkdir opt && ln -s /sbin/xtables-legacy-multi opt/iptables")
            .start_with("export PATH=/opt:$PATH");
        let ipv6 = Bundle::new("ipv6", Nft).edit("ln -sf xtables-legacy-multi usr/sbin/ip6tables");
        let copied = Bundle::new("copied", Nft)
            .edit("cp --remove-destination usr/sbin/xtables-legacy-multi usr/sbin/iptables");
        listed(ahead, "warn", "iptables leads to legacy");
        listed(ipv6.start(), "warn", "ip6tables leads to legacy");
        listed(copied.start(), "warn", "iptables leads to legacy");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn skew_is_read_from_the_binaries() {
    sandbox(|| {
        node(Nft);
        let said = Nft.real("iptables --version");
        let hosts = said.split(' ').nth(1).unwrap().trim_start_matches('v');
        let is_old = hosts.len() == "1.8.7".len() && hosts < "1.8.8";
        let its = if is_old { "1.8.9" } else { "1.8.7" };
        let padding = r"\x00".repeat(hosts.len() - its.len());
        let renumber = format!("sed -i 's/{hosts}/{its}{padding}/g' usr/sbin/xtables-nft-multi");
        let cause = format!("its iptables is {its} and the host's is {hosts}");
        listed(Bundle::new("plain", Nft).edit(&renumber).start(), "warn", &cause);
        listed(Bundle::new("installed", Nft).edit(&renumber).installed().start(), "warn", &cause);
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn nothing_of_a_containers_is_run_or_followed_out_of_it() {
    sandbox(|| {
        node(Nft);
        let replaced =
            |name, script| Bundle::new(name, Nft).edit("rm usr/sbin/iptables").edit(script);
        script("/run/work/script.sh", ": >/run/work/ran; : >/ran");
        run("cp /usr/sbin/xtables-legacy-multi /run/work/");
        let scripted = replaced("scripted", "cp /run/work/script.sh usr/sbin/iptables").start();
        listed(scripted, "unknown", "script");
        assert_eq!(run("find /run/work -name ran"), "");
        for (name, script) in [
            ("absolute", "ln -s /run/work/xtables-legacy-multi usr/sbin/iptables"),
            ("relative", "ln -s ../../../../xtables-legacy-multi usr/sbin/iptables"),
            ("looped", "ln -s iptables usr/sbin/iptables"),
            ("fifo", "mkfifo -m 755 usr/sbin/iptables"),
        ] {
            listed(replaced(name, script).start(), "unknown", "no file");
        }
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_mount_namespace_alone_is_no_container() {
    sandbox(|| {
        node(Nft);
        run("unshare --mount sh -c 'echo $$ >service; exec sleep 900' >/dev/null 2>&1 &");
        wait_for_sleep("service");
        let bundle = Bundle::new("init", Nft).edit("cp /usr/bin/unshare usr/bin/");
        let bundle = bundle.capabilities(&["CAP_NET_ADMIN", "CAP_SYS_ADMIN"]);
        let init = bundle.start_with(
            "unshare --mount --propagation unchanged sh -c ': >/started; exec sleep 900' &
             until [ -e /started ]; do sleep 0.01; done",
        );
        let rows = &json("iptables-shim containers --json")["containers"];
        assert!(rows[0]["pid"] == init && rows[1].is_null(), "{rows:#}");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_caller_that_cannot_see_the_containers_says_so() {
    sandbox(|| {
        node(Nft);
        Bundle::new("app", Legacy).start();
        let command = "iptables-shim containers";
        sh(&format!("{NOBODY_WITH_CAPS} {command}"))
            .assert()
            .code(2)
            .stderr(contains("incomplete"));
        let none_hidden = contains("\niptables_shim_hidden_processes 0\n");
        sh(&format!("{command} --format prometheus")).assert().stdout(none_hidden);
        let hidden = is_match("\niptables_shim_hidden_processes [1-9]").unwrap();
        sh(&format!("{NOBODY_WITH_CAPS} {command} --format prometheus")).assert().stdout(hidden);
        sh(&format!("{NOBODY} {command}")).assert().code(2).stderr(contains("NET_ADMIN"));
        let in_a_pod = "KUBERNETES_SERVICE_HOST=x unshare --pid --fork --mount-proc";
        sh(&format!("{in_a_pod} {command}")).assert().code(2).stderr(contains("on the host"));
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn doctor_names_the_likely_writer() {
    sandbox(|| {
        node(Nft);
        let check = |id| {
            json(&format!("iptables-shim doctor --only {id} --format json"))["checks"][0].clone()
        };
        let text = |id, field: &str| check(id)[field].as_str().unwrap().to_owned();
        Bundle::new("proxy", Nft).start();
        assert_eq!(check("containers")["status"], "ok");
        let idle = Bundle::new("idle", Legacy).start();
        assert_eq!(check("containers")["status"], "warn");
        run("iptables-shim doctor --only containers,split-rules --strict=split-rules");

        let bundle = "/run/storage/id/userdata";
        write(&format!("{bundle}/config.json"), "{}");
        let arguments = format!("conmon -b {bundle} -c id -n my-tailscale");
        let vpn = start_monitor("conmon", bundle, &arguments, "/run/vpn.pid");
        Legacy.real(BAN);
        assert_eq!(check("containers")["status"], "fail");
        let both = format!("one of the containers sleep (PID {idle}), my-tailscale (PID {vpn})");
        assert!(text("split-rules", "summary").ends_with(&both), "{:#}", check("split-rules"));
        sh("iptables-shim doctor --only split-rules --strict=split-rules").assert().code(1);
        run("iptables-shim doctor --only split-rules --strict=lock,containers");

        Legacy.restore("ip", "filter", ":ts-input -\n-A INPUT -j ts-input");
        let one = format!("is the container my-tailscale (PID {vpn})");
        assert!(text("split-rules", "summary").ends_with(&one), "{:#}", check("split-rules"));
        for id in ["split-rules", "containers"] {
            assert!(text(id, "fix").lines().all(|line| line.starts_with('#')));
            assert!(text(id, "fix").contains("iptables-shim runtime enable"), "{:#}", check(id));
        }
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn it_says_what_the_runtime_wrapper_did() {
    on_each_backend(|backend| {
        node(backend);
        let wrapped =
            |name| Bundle { runtime: "./iptables-shim-crun", ..Bundle::new(name, backend.other()) };
        relink("iptables-shim-crun", SHIM);
        let injected = wrapped("injected").start_with(BAN);
        let opted_out = wrapped("opted-out").variable("IPTABLES_SHIM_INJECT=0").start();
        let capable = wrapped("capable")
            .edit("for file in usr/sbin/x*; do setcap cap_net_admin+ep $file; done");
        assert_eq!(listed(injected, "ok", "")["agrees"], "injected");
        for (pid, reason) in [(opted_out, "opted out"), (capable.start(), "file capabilities")] {
            let row = listed(pid, "warn", "no rules yet");
            assert!(row["remedy"].as_str().unwrap().contains(reason), "{row:#}");
        }
        assert!(run("iptables-shim containers").contains(&format!(" shim -> {backend} ")));
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn enable_is_advised_only_where_it_would_help() {
    sandbox(|| {
        node(Nft);
        let advises = |pid, text| {
            let row = row(pid);
            assert!(row["remedy"].as_str().unwrap().contains(text), "{row:#}");
        };
        let mut read_only = Bundle::new("read-only", Legacy);
        read_only.config["root"]["readonly"] = true.into();
        advises(read_only.start(), "runtime enable");
        let halved = Bundle::new("halved", Legacy).edit("rm usr/sbin/xtables-nft-multi");
        advises(halved.own_network().capabilities(&["CAP_NET_ADMIN"]).start(), "add the other one");

        let task = "/run/containerd/io.containerd.runtime.v2.task/default/app";
        write(&format!("{task}/config.json"), "{}");
        let by_ctr =
            start_monitor("containerd-shim-runc-v2", task, "", &format!("{task}/init.pid"));
        advises(by_ctr, "ctr and nerdctl");

        let bundle = "/run/storage/id/userdata";
        write(&format!("{bundle}/config.json"), "{}");
        let arguments = format!("conmon -b {bundle} -c id -n vpn");
        let by_podman = start_monitor("conmon", bundle, &arguments, "/run/vpn.pid");
        run("mount -t tmpfs -o mode=755 tmpfs /etc");
        run("iptables-shim runtime enable podman --config /etc/containers.conf");
        advises(by_podman, "predates it. Restart it.");
        run("iptables-shim runtime disable");
        advises(by_podman, "runtime enable podman");
    });
}

/// A shell stands in for an engine's monitor: it has the name, the directory and the arguments, and is
/// the parent of a container, whose PID it writes to `pid_file`.
fn start_monitor(program: &str, directory: &str, arguments: &str, pid_file: &str) -> u64 {
    if !fs::exists("image").unwrap() {
        Bundle::new("image", Legacy).edit("ln -s usr/lib lib; ln -s usr/lib64 lib64");
        run(
            "for path in lib lib64; do [ ! -e /$path ] || mount --bind -o ro,X-mount.mkdir /$path/ image/rootfs/usr/$path; done",
        );
    }
    run(&format!(
        "[ -e {program} ] || cp /bin/sh {program}; cd {directory}
         /run/work/{program} -c 'unshare --mount --root /run/work/image/rootfs sleep 900 & echo $! >{pid_file}; wait' \
            {arguments} >/dev/null 2>&1 &"
    ));
    wait_for_sleep(pid_file)
}

fn write(path: &str, text: impl ToString) {
    fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text.to_string()).unwrap();
}

#[test]
#[ignore = "needs root, for crun"]
fn a_pod_is_named_by_its_bundles_annotations() {
    sandbox(|| {
        node(Nft);
        let tasks = "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io";
        write(&format!("{tasks}/pause/config.json"), "{}");
        let annotations = json!({
            "io.kubernetes.cri.container-name": "lb",
            "io.kubernetes.cri.sandbox-name": "svclb-x",
            "io.kubernetes.cri.sandbox-namespace": "kube-system",
            "io.kubernetes.cri.image-name": "rancher/klipper-lb:v0.4",
        });
        write(&format!("{tasks}/app/config.json"), json!({"annotations": annotations}));
        let (sandbox, pid_file) = (format!("{tasks}/pause"), format!("{tasks}/app/init.pid"));
        let k3s = start_monitor("containerd-shim-runc-v2", &sandbox, "", &pid_file);

        let bundle = "/run/containers/storage/overlay-containers/id/userdata";
        let annotations = json!({
            "io.kubernetes.cri-o.ContainerType": "container",
            "io.kubernetes.container.name": "a\"\n\u{1b}[2J",
            "io.kubernetes.pod.name": "vpn-0",
            "io.kubernetes.pod.namespace": "net",
            "io.kubernetes.cri-o.ImageName": "example/vpn:1",
        });
        write(&format!("{bundle}/config.json"), json!({"annotations": annotations}));
        let arguments = format!("conmon -b {bundle} -c id -n k8s_long -r /usr/libexec/crio/crun");
        let crio = start_monitor("conmon", bundle, &arguments, &format!("{bundle}/pidfile"));

        let names = |pid| {
            let row = row(pid);
            json!(["namespace", "pod", "name", "image", "engine"].map(|field| &row[field]))
        };
        assert_eq!(
            names(k3s),
            json!(["kube-system", "svclb-x", "lb", "rancher/klipper-lb:v0.4", "k3s"])
        );
        assert_eq!(
            names(crio),
            json!(["net", "vpn-0", r#"a"\n\u{1b}[2J"#, "example/vpn:1", "crio"])
        );
        let text = run("iptables-shim containers");
        assert!(text.contains("runtime enable k3s") && !text.contains('\u{1b}'), "{text}");
        let metrics = run("iptables-shim containers --format prometheus");
        let labels = format!(
            r#"{{name="net/vpn-0/a\"\\n\\u{{1b}}[2J",image="example/vpn:1",pid="{crio}",status="warn"}} 1"#
        );
        assert!(metrics.contains(&labels), "{metrics}");
        assert!(metrics.contains("iptables_shim_containers{status=\"warn\"} 2\n"), "{metrics}");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn a_container_on_a_kernel_of_its_own_is_unknown() {
    sandbox(|| {
        node(Nft);
        for (id, bounding) in [("pause", "CAP_CHOWN"), ("router", "CAP_NET_ADMIN")] {
            let config = json!({
                "annotations": {"io.kubernetes.cri.sandbox-id": "pause"},
                "process": {"capabilities": {"bounding": [bounding]}},
            });
            write(&format!("tasks/{id}/config.json"), config);
        }
        run("cp /bin/sleep containerd-shim-kata-v2; cd tasks/pause
             ../../containerd-shim-kata-v2 900 >/dev/null 2>&1 &");
        let rows = || json("iptables-shim containers --json")["containers"].clone();
        eventually("the monitor", || !rows()[0].is_null());
        let rows = rows();
        assert!(rows[0]["name"] == "router" && rows[0]["status"] == "unknown", "{rows:#}");
        assert!(rows[1].is_null(), "{rows:#}");
    });
}

#[test]
#[ignore = "needs root, for crun"]
fn trace_knows_a_container_by_its_name() {
    sandbox(|| {
        node(Nft);
        let pid = Bundle::new("web", Nft).own_network().start();
        run(&format!(
            "ip netns attach web {pid} && ip link add veth0 up type veth peer name eth0 netns web
             ip address add 10.1.0.1/24 dev veth0 && ip -n web address add 10.1.0.2/24 dev eth0
             ip -n web link set eth0 up"
        ));
        // No engine names it, so its first process does.
        for client in ["sleep", "10.1.0.2"] {
            let traced = run(&format!("iptables-shim trace {client} 10.1.0.1:80"));
            assert!(traced.contains("10.1.0.2:50000 (sleep) > 10.1.0.1:80"), "{traced}");
        }
    });
}
