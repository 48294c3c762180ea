//! The shim mounted over an image's real binaries, with the host's under /.iptables-shim/host.

use crate::support::*;

const IN_IMAGE: &str = "env -i PATH=/usr/sbin:/usr/bin:/bin /usr/sbin/chroot /run/work/image";
const MOUNT: &str = "image/.iptables-shim/host";

/// Makes `image`, which has this machine's files but for /usr/sbin, and the host's root inside it.
fn mount() {
    run(&format!(
        r#"mkdir -p image/run sbin {MOUNT}/usr/sbin {MOUNT}/usr/lib
        for name in usr etc proc dev bin lib lib64; do
            if [ -L /$name ]; then cp -P /$name image/
            elif [ -d /$name ]; then mkdir image/$name; mount --rbind /$name image/$name; fi
        done
        for name in lib lib64 usr/lib usr/lib64; do
            [ ! -d /$name ] || {{ mkdir -p {MOUNT}/$name; mount --rbind /$name/ {MOUNT}/$name; }}
        done
        cp /usr/sbin/xtables-*-multi {MOUNT}/usr/sbin/
        cp -P /usr/sbin/*tables-legacy* /usr/sbin/*tables-nft* /usr/sbin/*-translate sbin/
        ln -s xtables-legacy-multi sbin/iptables
        ln -s xtables-legacy-multi sbin/iptables-xml
        cp {SHIM} sbin/
        for name in xtables-legacy-multi xtables-nft-multi xtables-multi; do ln -f sbin/iptables-shim sbin/$name; done
        mount --bind sbin image/usr/sbin"#
    ));
}

fn inside(command: &str) -> String {
    format!("{IN_IMAGE} {command}")
}

#[test]
fn a_plain_name_follows_the_host_whatever_it_links_to() {
    on_each_backend(|backend| {
        backend.hint();
        mount();
        for command in ["iptables", "xtables-multi iptables", "xtables-multi main6"] {
            reaches(&inside(command), backend);
        }
        run(&inside("iptables -A INPUT -m comment --comment mounted -j ACCEPT"));
        assert!(backend.real("iptables-save").contains("mounted"));
        assert_eq!(backend.other().rule_count(), 0);
        let xml = run(&format!("printf '*filter\\nCOMMIT\\n' | {}", inside("iptables-xml")));
        assert!(xml.contains("<table name=\"filter\""), "{xml}");
    });
}

#[test]
fn a_backends_name_runs_that_backend_without_a_probe_or_a_claim() {
    on_each_backend(|backend| {
        backend.other().hint();
        mount();
        for command in [
            format!("iptables-{backend}"),
            format!("env IPTABLES_MODE={} ip6tables-{backend}-restore", backend.other()),
            format!("xtables-{backend}-multi iptables"),
            format!("xtables-{backend}-multi ip6tables-{backend}"),
        ] {
            reaches(&format!("strace -qq -o trace {}", inside(&command)), backend);
            let trace = run("cat trace");
            let (shims, _) = trace.split_once("execve(\"/.iptables-shim/host/").unwrap();
            assert!(!shims.contains("socket(") && !shims.contains("/proc/net"), "{shims}");
        }
        assert_eq!(run("ls image/run /dev/shm -A | grep iptables || true"), "");
        let translated = run(&inside("ip6tables-translate -A INPUT -j DROP"));
        assert!(translated.contains("add rule ip6 filter INPUT"), "{translated}");
    });
}

#[test]
fn a_multi_binary_needs_one_of_its_own_tools() {
    sandbox(|| {
        mount();
        for rest in ["", "-S", "iptables-nft", "iptables-translate", "install"] {
            refuses(&inside(&format!("xtables-legacy-multi {rest}")), 2, "first argument");
        }
    });
}

#[test]
fn a_backend_that_the_host_lacks_is_status_127() {
    sandbox(|| {
        Legacy.hint();
        mount();
        run(&format!("rm {MOUNT}/usr/sbin/xtables-legacy-multi"));
        for command in ["iptables -S", "iptables-legacy-save", "xtables-legacy-multi arptables"] {
            refuses(&inside(command), 127, "needs the legacy backend");
        }
        // Copies of the shim are not known by their inode.
        run(
            "for name in xtables-legacy-multi xtables-multi; do rm sbin/$name; cp sbin/iptables-shim sbin/$name; done",
        );
        refuses(&inside("iptables -S"), 127, "is the shim");
    });
}

#[test]
fn a_damaged_binary_on_the_host_is_status_126() {
    sandbox(|| {
        Nft.hint();
        mount();
        let (whole, file) =
            (std::fs::read(Nft.binary()).unwrap(), format!("{MOUNT}{}", Nft.binary()));
        let cut = [0, 3, 64, 1000, whole.len() / 2, whole.len() * 9 / 10]
            .map(|length| whole[..length].to_vec());
        let mut half_written = whole.clone();
        half_written[whole.len() / 2..].fill(0);
        for contents in cut.into_iter().chain([half_written]) {
            std::fs::write(&file, contents).unwrap();
            refuses(&inside("iptables -S"), 126, "xtables-nft-multi is damaged or cut short");
        }
    });
}

#[test]
fn a_library_that_the_loader_would_misread_is_status_126() {
    sandbox(|| {
        mount();
        // Behind an absolute link, a library is preloaded, and the loader splits that list at spaces.
        run(&format!(
            "cd {MOUNT}; mkdir -p opt/sbin opt/lib 'opt/a b'; mv usr/sbin/xtables-nft-multi opt/sbin
            ln -s /opt/sbin/xtables-nft-multi usr/sbin; cp usr/lib/*/libxtables.so.12 'opt/a b'
            ln -s '/opt/a b/libxtables.so.12' opt/lib"
        ));
        refuses(&inside("iptables-nft --version"), 126, "would misread");
    });
}

#[test]
fn variables_overrule_the_mount() {
    sandbox(|| {
        Nft.hint();
        mount();
        script("image/own/xtables-nft-multi", "echo script");
        run("cp /bin/echo image/own/xtables-legacy-multi");
        let own = "env IPTABLES_SHIM_PREFER=image IPTABLES_SHIM_BIN_DIR=/own";
        assert_eq!(run(&inside(&format!("{own} iptables-legacy its own"))), "its own\n");
        // A script could call the shim again.
        refuses(&inside(&format!("{own} iptables-nft")), 127, "or a script");
        refuses(&inside("env IPTABLES_SHIM_HOST_ROOT=/typo iptables-nft"), 2, "/typo");
    });
}

#[test]
#[ignore = "needs a second user"]
fn the_mount_counts_only_if_root_alone_can_have_made_it() {
    sandbox(|| {
        Nft.hint();
        mount();
        let call = inside("iptables");
        for directory in ["image", "image/.iptables-shim", MOUNT] {
            for change in ["chown 65534", "chmod g+w", "chmod o+w"] {
                run(&format!("{change} {directory}"));
                refuses(&call, 127, "mounted but not used");
                run(&format!("chown 0 {directory}; chmod 755 {directory}"));
            }
        }
        run("chmod 1777 image");
        reaches(&call, Nft);
        run("mv image/.iptables-shim image/moved; ln -s moved image/.iptables-shim");
        refuses(&call, 127, "because /.iptables-shim is a link");
    });
}

#[test]
#[ignore = "needs a second user"]
fn an_elevated_shim_runs_nothing_from_the_mount() {
    sandbox(|| {
        mount();
        let call = inside(&format!("{NOBODY} iptables-nft"));
        reaches(&call, Nft);
        run("chmod u+s sbin/iptables-shim");
        refuses(&call, 127, "holds no real xtables-nft-multi");
    });
}

#[test]
#[ignore = "needs a second user"]
fn a_users_lock_file_does_not_steer_the_claim_of_a_set_uid_shim() {
    sandbox(|| {
        mount();
        run(&format!(
            "ln -s xtables-legacy-multi {MOUNT}/usr/sbin/iptables; chmod u+s sbin/iptables-shim
            rm sbin/xtables-*; cp /usr/sbin/xtables-*-multi sbin/; ln -sf iptables-shim sbin/iptables"
        ));
        reaches(&inside(&format!("env XTABLES_LOCKFILE=/ {NOBODY} iptables")), Legacy);
        reaches(&inside("iptables"), Legacy);
    });
}

#[test]
#[ignore = "needs a second user"]
fn a_user_who_cannot_open_the_hosts_lock_takes_the_containers() {
    sandbox(|| {
        Legacy.hint();
        mount();
        run(&format!("install -D -m 600 /dev/null {MOUNT}/run/xtables.lock"));
        let lock_of = |user: &str| {
            let call = inside(&format!("{user} iptables -A INPUT -j ACCEPT"));
            let opened =
                run(&format!("strace -qq -e trace=openat {call} 2>&1 | grep 'lock.*O_CREAT'"));
            opened.split('"').nth(1).unwrap().to_owned()
        };
        assert_eq!(lock_of(""), "/.iptables-shim/host/run/xtables.lock");
        assert_eq!(lock_of(NOBODY_WITH_CAPS), "/dev/shm/xtables.lock");
        run("chmod 1777 image/run");
        assert_eq!(lock_of(NOBODY_WITH_CAPS), "/run/xtables.lock");
        assert_eq!(Legacy.rule_count(), 3);
    });
}

#[cfg(feature = "cli")]
mod commands {
    use predicates::str::contains;

    use super::*;

    const ON_HOST: &str = "IPTABLES_SHIM_HOST_ROOT=/ iptables-shim";

    #[track_caller]
    fn stops(script: &str, status: i32, message: &str) {
        sh(script).assert().code(status).stdout("").stderr(contains(message));
    }

    #[test]
    fn mounts_says_why_it_prints_nothing() {
        sandbox(|| {
            let mounts = format!("{ON_HOST} mounts --format compose");
            run(&format!("mkdir empty 'two\nlines'; cp {SHIM} empty/; cp {SHIM} two*/"));
            let elsewhere = "IPTABLES_SHIM_HOST_ROOT=empty iptables-shim mounts --format cdi";
            stops(elsewhere, 1, "--shim");
            stops(&format!("{elsewhere} --shim /iptables-shim"), 1, "the host has no iptables");
            stops("IPTABLES_SHIM_HOST_ROOT=typo iptables-shim mounts --format cdi", 2, "typo");
            stops("container=oci iptables-shim mounts --format cdi", 1, "this is a container");
            run(&format!("install -m 644 {SHIM} downloaded"));
            for other in ["usr/sbin/iptables-shim", "$PWD/downloaded", &Nft.binary()] {
                stops(&format!("{mounts} --shim {other}"), 1, "not an executable shim");
            }
            stops(&format!("{mounts} --shim \"$(echo $PWD/two*/*)\""), 1, "control character");
            stops(&format!("{mounts} --name 'a: b'"), 2, "only letters");
            stops(&format!("mkdir /run/xtables.lock; {mounts}"), 1, "is a directory");
            run("rmdir /run/xtables.lock; cp /usr/sbin/xtables-nft-multi /run");
            relink("/usr/sbin/iptables", "/run/xtables-nft-multi");
            stops(&mounts, 1, "directly in /run");
        });
    }

    #[test]
    #[ignore = "needs a second user"]
    fn mounts_warns_of_a_shim_that_another_user_could_replace() {
        sandbox(|| {
            let warns = |shim: &str| {
                run(&format!("{ON_HOST} mounts --format cdi --shim {shim} 2>&1"))
                    .contains("could replace")
            };
            assert!(!warns(SHIM));
            run(&format!("install -D {SHIM} roots/shim; chown 65534 {SHIM}"));
            assert!(warns(SHIM) && warns("/run/work/roots/shim"));
        });
    }

    #[test]
    fn the_lock_is_mounted_where_the_hosts_legacy_binary_takes_it() {
        sandbox(|| {
            let locks = || {
                run(&format!(
                    "{ON_HOST} mounts --format kubernetes --name app | grep -o '[^ ]*xtables.lock.*' || true"
                ))
            };
            let (target, source) = (
                "\"/.iptables-shim/host/run/xtables.lock\", readOnly: true}\n",
                "\"/run/xtables.lock\", type: FileOrCreate}}\n",
            );
            assert_eq!(locks(), [target, source].concat());
            // As iptables before 1.8.6.
            run(&format!("sed -i s/XTABLES_LOCKFILE/XTABLES_________/g {}", Legacy.binary()));
            assert_eq!(
                locks(),
                [target, "\"/run/xtables.lock\", readOnly: true}\n", source].concat()
            );
            remove_binary(Legacy);
            assert_eq!(locks(), "");
        });
    }

    #[test]
    fn kubernetes_makes_what_is_mounted_below_a_directory_read_only_too() {
        sandbox(|| {
            sh(&format!("{ON_HOST} mounts --format kubernetes --name app")).assert().stdout(
                contains("/host/usr/sbin\", readOnly: true, recursiveReadOnly: IfPossible}"),
            );
        });
    }

    #[test]
    fn output_replaces_the_file_whole_or_not_at_all() {
        sandbox(|| {
            let mounts = format!("{ON_HOST} mounts --format cdi");
            run("mkdir cdi; echo old >cdi/real.json; ln -s cdi/real.json spec");
            stops(&format!("{mounts} --output spec --shim /absent"), 1, "not an executable shim");
            stops(&format!("ulimit -f 1; {mounts} --output spec"), 1, "cannot write spec");
            stops(&format!("{mounts} --output cdi"), 1, "not a regular file");
            stops(&format!("{mounts} --output absent/spec"), 1, "cannot write absent/spec");
            assert_eq!(run("cat spec; ls -A cdi"), "old\nreal.json\n");

            assert_eq!(run(&format!("umask 077; {mounts} --output spec")), "");
            assert_eq!(run("cat cdi/real.json"), run(&mounts));
            assert_eq!(run("ls -A cdi; stat -c %a cdi/real.json"), "real.json\n644\n");
        });
    }

    const WORKLOAD: &str = r#"{"spec": {"template": {"spec": {
        "initContainers": [{"name": "fetch"}, {"name": "set-up", "securityContext": {"privileged": true}}],
        "containers": [{"name": "log"}, {"name": "vpn", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}]
    }}}}"#;

    #[test]
    fn the_patch_names_only_containers_that_the_workload_has() {
        sandbox(|| {
            std::fs::write("workload", WORKLOAD).unwrap();
            let mounts = format!("{ON_HOST} mounts --format kubernetes");
            let patched = |flags: &str| {
                run(&format!("{mounts} {flags} | grep -E 'ontainers:|- name:' | tr -d ' \n'"))
            };
            assert_eq!(
                patched("--workload - <workload"),
                r#"initContainers:-name:"set-up"containers:-name:"vpn""#
            );
            assert_eq!(
                patched("--workload workload --name fetch"),
                r#"initContainers:-name:"fetch""#
            );
            let misspelt = format!("{mounts} --workload workload --name vnp");
            stops(&misspelt, 1, "no container vnp, only fetch, set-up, log, vpn");
            stops(&mounts, 2, "needs --workload or --name");
            stops(&format!("echo 'kind: Pod' | {mounts} --workload -"), 1, "--output json");
            stops(&format!("echo '{{}}' | {mounts} --workload -"), 1, "no pod's spec");
        });
    }

    #[test]
    fn a_volumes_name_stands_for_one_path() {
        sandbox(|| {
            let volumes = |shim: &str| {
                let mounts =
                    format!("{ON_HOST} mounts --format kubernetes --name app --shim {shim}");
                run(&format!("{mounts} | grep hostPath"))
            };
            run(&format!("cp {SHIM} /usr/sbin/moved"));
            let first = volumes(SHIM);
            let second = volumes("/usr/sbin/moved");
            let new: Vec<_> = second.lines().filter(|line| !first.contains(line)).collect();
            assert!(matches!(new[..], [line] if line.contains("/usr/sbin/moved")), "{new:?}");
            let (name, _) = new[0].split_once(',').unwrap();
            assert!(!first.contains(name), "{first}");
        });
    }

    /// As `mounts` shows it where the host's iptables is older than 1.8.6.
    #[test]
    fn doctor_accepts_the_read_only_lock_in_its_usual_place() {
        sandbox(|| {
            Legacy.hint();
            mount();
            run(&format!(
                "mkdir {MOUNT}/run; touch /run/xtables.lock; mount -t tmpfs tmpfs image/run
                for lock in image/run/xtables.lock {MOUNT}/run/xtables.lock; do
                    touch $lock; mount --bind -o ro /run/xtables.lock $lock
                done"
            ));
            run(&inside(&format!("{SHIM} doctor --only privileges --strict")));
        });
    }

    #[test]
    fn doctor_names_a_real_binary_that_the_mounts_miss() {
        sandbox(|| {
            Nft.hint();
            mount();
            let finding = |path: &str| {
                let doctor = format!("env PATH={path} {SHIM} doctor --only binaries --format json");
                json(&inside(&doctor))["checks"][0]["summary"].to_string()
            };
            assert!(finding("/usr/sbin").contains("host/usr/sbin/xtables-nft-multi is iptables"));
            run(
                "mkdir image/aux; cp /usr/sbin/xtables-nft-multi image/aux; ln -s xtables-nft-multi image/aux/iptables",
            );
            assert!(finding("/aux:/usr/sbin").contains("not mounted over /aux/xtables-nft-multi"));

            script("image/aux/iptables-wrapper", "exec iptables-nft \"$@\"");
            relink("image/aux/iptables", "iptables-wrapper");
            assert!(finding("/aux:/usr/sbin").contains("is the wrapper /aux/iptables-wrapper"));
            run("rm image/aux/iptables");
            assert!(finding("/aux").contains("no `iptables` is in this container's PATH"));
        });
    }
}
