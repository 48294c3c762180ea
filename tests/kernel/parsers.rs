//! No parser panics or loops, on what the kernel really sends, on any part of that, or on noise.

#[path = "../fuzz/src/lib.rs"]
mod parse;

use std::os::fd::AsRawFd;

use iptables_shim::netfilter::netlink::Message;
use iptables_shim::netfilter::nft::wire;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const RULES: &str = ":FORWARD DROP\n:A -\n-A FORWARD -i eth+ ! -o x -m comment --comment c -j A\n\
    -A A -p tcp --dport 1 -j REJECT\n-A A -j NFLOG\n-A A -j RETURN";

/// A directory in which to leave the samples, for `scripts/fuzz` to start from.
const SEEDS: &str = "SHIM_TEST_SEEDS";

fn survives_damage(name: &str, parse: fn(&[u8]) -> usize, sample: &[u8]) {
    assert!(parse(sample) > 0, "the sample itself must parse");
    if let Some(directory) = std::env::var_os(SEEDS) {
        std::fs::write(std::path::Path::new(&directory).join(name), sample).unwrap();
    }
    // Every length of a short sample, and some thousands of a long one.
    for length in (0..sample.len()).step_by(sample.len() / 16_384 * 16 + 1) {
        parse(&sample[..length]);
    }
    let byte = prop_oneof![any::<u8>(), 0..8_u8];
    let edits = prop::collection::vec((any::<Index>(), byte), 1..8);
    let noise = prop::collection::vec(any::<u8>(), 0..200);
    let config = Config {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(edits, noise), |(edits, noise)| {
        let mut damaged = sample.to_vec();
        for (index, byte) in edits {
            *index.get_mut(&mut damaged) = byte;
        }
        parse(&damaged);
        parse(&noise);
        Ok(())
    });
    outcome.unwrap();
}

/// The first datagram of a dump.
fn dump(protocol: SockProtocol, kind: u16, body: &[u8]) -> Vec<u8> {
    let socket =
        socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::empty(), protocol).unwrap();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    socket::send(
        socket.as_raw_fd(),
        &Message { kind, flags, sequence: 1, body }.to_bytes(),
        MsgFlags::empty(),
    )
    .unwrap();
    let mut reply = vec![0; 8192];
    let length = socket::recv(socket.as_raw_fd(), &mut reply, MsgFlags::empty()).unwrap();
    reply[..length].into()
}

#[test]
fn netlink() {
    sandbox(|| {
        Nft.restore("ip", "filter", RULES);
        run(
            "nft add rule ip filter A ip saddr 10.0.0.0/9 ct state new accept; ip link add cni0 type bridge",
        );
        run("ip link set cni0 up && ip route add 10.1.0.0/16 nexthop dev cni0 nexthop dev lo");
        let routes = dump(SockProtocol::NetlinkRoute, libc::RTM_GETROUTE, &[0; 12]);
        survives_damage("netlink-routes", parse::netlink, &routes);
        for kind in [wire::GET_TABLE, wire::GET_CHAIN, wire::GET_RULE] {
            let sample =
                dump(SockProtocol::NetlinkNetFilter, kind, &wire::about_family(wire::ANY_FAMILY));
            survives_damage(&format!("netlink-{kind}"), parse::netlink, &sample);
        }
        survives_damage(
            "netlink-links",
            parse::netlink,
            &dump(SockProtocol::NetlinkRoute, libc::RTM_GETLINK, &[0; 16]),
        );
    });
}

#[test]
fn legacy() {
    sandbox(|| {
        for family in ["ip", "ip6"] {
            Legacy.restore(family, "filter", RULES);
            // The replies to the real binary: a table's header, then its entries behind a header
            // of their own.
            let trace = run(&format!(
                "strace -qq -xx -s 9999 -e trace=getsockopt -o trace {} {family}tables -S >/dev/null; cat trace",
                Legacy.binary()
            ));
            let reply = |request: &str| -> Vec<u8> {
                let hex = trace
                    .lines()
                    .find(|line| line.contains(request))
                    .unwrap()
                    .split('"')
                    .nth(1)
                    .unwrap();
                hex.split("\\x").skip(1).map(|pair| u8::from_str_radix(pair, 16).unwrap()).collect()
            };
            let (info, entries) = (reply("GET_INFO"), reply("GET_ENTRIES"));
            let size = u32::from_ne_bytes(*info.last_chunk().unwrap()) as usize;
            survives_damage(
                &format!("legacy-{family}"),
                parse::legacy,
                &[&info, &entries[entries.len() - size..]].concat(),
            );
        }
    });
}

#[test]
fn capture() {
    sandbox(|| {
        Backend::BOTH.into_iter().for_each(|backend| backend.restore("ip", "filter", RULES));
        Nft.kubelet();
        run("nft add rule ip filter A tcp dport '{ 1, 5-9 }' accept
             ip link add cni0 up type bridge && ip address add 10.1.0.1/24 dev cni0
             sysctl -w net.ipv4.ip_forward=1
             iptables-shim capture node.tgz && gzip -dc node.tgz >node.tar");
        survives_damage("capture-unpacked", parse::capture, &std::fs::read("node.tar").unwrap());
    });
}

#[test]
fn cache() {
    for (index, line) in [
        "b@1 n legacy observed kubelet agreed=false kubelet=0 daemon=true\n",
        "b@1 n nft guess link agreed=true kubelet=1 daemon=false\n",
    ]
    .iter()
    .enumerate()
    {
        survives_damage(&format!("cache-{index}"), parse::cache, line.as_bytes());
    }
}

#[test]
fn elf() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("sample");
    // Small, so that most edits fall on something that is read.
    run(&format!(
        "echo 'void _start(void) {{}}' | cc -x c - -o {} -s -nostartfiles \
         -Wl,--no-as-needed,-lm,-rpath,/a:/b,--build-id=none,-z,noseparate-code,-z,norelro",
        path.display()
    ));
    let sample = std::fs::read(path).unwrap();
    let whole = iptables_shim::exec::elf::Elf::parse(&&sample[..]).unwrap();
    assert_eq!(whole.run_paths, ["/a", "/b"]);
    assert!(whole.loader.is_some() && whole.libraries.contains(&"libm.so.6".into()));
    survives_damage("elf-program", parse::elf, &sample);
}
