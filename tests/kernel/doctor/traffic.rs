//! Pods, containers and an outside world around the sandbox's host, and real connections between them.

use std::fs::File;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use nix::sched::{CloneFlags, setns};

use crate::support::*;

/// For a connection that is expected. The limit only turns a hang into a failure.
pub const PATIENT: Duration = Duration::from_secs(20);
/// For one that is not. A packet crosses a veth within the call that sends it.
pub const BRIEF: Duration = Duration::from_millis(50);

/// Each connection has a port of its own, so that conntrack takes none for an earlier one.
static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// A network namespace with one interface.
pub struct Peer {
    name: String,
    pub address: IpAddr,
}

impl Peer {
    /// At 10.1.SUBNET.2, behind the host's interface `link`.
    pub fn routed(link: &str, subnet: u8) -> Self {
        let peer = Self::new(link, &format!("10.1.{subnet}"), 2);
        run(&format!("ip address add 10.1.{subnet}.1/24 dev {link}"));
        peer
    }

    /// At 10.2.SUBNET.(NUMBER + 1), on a bridge that is made if it is not there.
    pub fn bridged(bridge: &str, subnet: u8, number: u8) -> Self {
        let port = format!("port{subnet}-{number}");
        let peer = Self::new(&port, &format!("10.2.{subnet}"), number + 1);
        run(&format!(
            "ip link show {bridge} || {{ ip link add {bridge} up address 02:00:00:00:00:{subnet:02x} type bridge
                 ip address add 10.2.{subnet}.1/24 dev {bridge}; }}
             ip link set {port} master {bridge}"
        ));
        peer
    }

    /// At 192.0.2.2, which is the host's default gateway, on eth0.
    pub fn outside() -> Self {
        let peer = Self::new("eth0", "192.0.2", 2);
        run("ip address add 192.0.2.1/24 dev eth0 && ip route add default via 192.0.2.2");
        peer
    }

    /// Gives a routed peer the address PREFIX::2, by which it is known from then on.
    pub fn with_ipv6(self, prefix: &str) -> Self {
        let name = self.name;
        run(&format!(
            "ip address add {prefix}::1/64 dev {name} nodad && ip -n {name} address add {prefix}::2/64 dev peer nodad
             ip -n {name} route add default via {prefix}::1 && sysctl -w net.ipv6.conf.all.forwarding=1"
        ));
        Self { name, address: format!("{prefix}::2").parse().unwrap() }
    }

    fn new(link: &str, network: &str, host: u8) -> Self {
        run(&format!(
            "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
             ip netns add {link} && ip link add {link} up type veth peer name peer netns {link}
             printf '%s\\n' 'link set peer up' 'address add {network}.{host}/24 dev peer' \
                 'route add default via {network}.1' | ip -n {link} -batch -"
        ));
        Self { name: link.into(), address: format!("{network}.{host}").parse().unwrap() }
    }

    fn enter(&self) {
        setns(File::open(format!("/run/netns/{}", self.name)).unwrap(), CloneFlags::CLONE_NEWNET)
            .unwrap();
    }

    /// Whether a new connection gets there and its reply gets back. It moves the calling thread to
    /// this peer's namespace.
    pub fn connects(&self, server: &Self, protocol: Protocol, wait: Duration) -> bool {
        let address = SocketAddr::new(server.address, NEXT_PORT.fetch_add(1, Ordering::Relaxed));
        server.enter();
        let (_listener, responder) =
            (TcpListener::bind(address).unwrap(), UdpSocket::bind(address).unwrap());
        self.enter();
        if let Protocol::Tcp = protocol {
            return TcpStream::connect_timeout(&address, wait).is_ok();
        }
        let client = UdpSocket::bind((self.address, 0)).unwrap();
        [&client, &responder]
            .map(|socket| socket.set_read_timeout(Some(wait)))
            .into_iter()
            .for_each(Result::unwrap);
        client.send_to(b"?", address).unwrap();
        let Ok((_, from)) = responder.recv_from(&mut [0]) else { return false };
        responder.send_to(b"!", from).unwrap();
        client.recv(&mut [0]).is_ok()
    }

    fn tries(&self, server: &Self, wait: Duration) -> bool {
        std::thread::scope(|scope| {
            scope.spawn(|| self.connects(server, Protocol::Tcp, wait)).join().unwrap()
        })
    }

    #[track_caller]
    pub fn reaches(&self, server: &Self) {
        assert!(
            self.tries(server, PATIENT),
            "{} cannot reach {}:\n{}",
            self.name,
            server.name,
            kernel_state()
        );
    }

    #[track_caller]
    pub fn is_cut_off_from(&self, server: &Self) {
        assert!(
            !self.tries(server, 4 * BRIEF),
            "{} reaches {}:\n{}",
            self.name,
            server.name,
            kernel_state()
        );
    }
}
