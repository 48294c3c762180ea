//! Pods, containers and an outside world around the sandbox's host, and real connections between them.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, SockFlag, SockType, SockaddrStorage, sockopt,
};
use nix::sys::time::{TimeVal, TimeValLike};

use crate::support::*;

/// For a connection that is expected. The limit only turns a hang into a failure.
pub const PATIENT: Duration = Duration::from_secs(20);
/// For one that is not. A packet crosses a veth within the call that sends it.
pub const BRIEF: Duration = Duration::from_millis(50);

/// Each connection has a port of its own, so that conntrack takes none for an earlier one.
static NEXT_PORT: AtomicU16 = AtomicU16::new(10_000);

pub fn next_port() -> u16 {
    NEXT_PORT.fetch_add(1, Ordering::Relaxed)
}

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

    /// The sandbox's own namespace, at one of its addresses.
    pub fn host(address: &str) -> Self {
        run("[ -e /run/netns/host ] || ip netns attach host 1");
        Self { name: "host".into(), address: address.parse().unwrap() }
    }

    /// A namespace that has only its loopback.
    pub fn alone() -> Self {
        run("ip netns add alone && ip -n alone link set lo up");
        Self { name: "alone".into(), address: Ipv4Addr::LOCALHOST.into() }
    }

    /// The same namespace, at an address that it has or is now given.
    pub fn also_at(&self, address: &str) -> Self {
        run(&format!("ip -n {} address replace {address} dev peer", self.name));
        Self {
            name: self.name.clone(),
            address: address.split('/').next().unwrap().parse().unwrap(),
        }
    }

    /// Gives a routed peer the address PREFIX::2, by which it is known from then on.
    pub fn with_ipv6(self, prefix: &str) -> Self {
        run("sysctl -w net.ipv6.conf.all.forwarding=1");
        self.in_ipv6(&self.name, prefix, 2)
    }

    /// The same namespace at PREFIX::HOST, with PREFIX::1 on the host's `link` as its router.
    pub fn in_ipv6(&self, link: &str, prefix: &str, host: u8) -> Self {
        let name = self.name.clone();
        run(&format!(
            "ip address replace {prefix}::1/64 dev {link} nodad && ip -n {name} address add {prefix}::{host}/64 dev peer nodad
             ip -n {name} route add default via {prefix}::1"
        ));
        Self { name, address: format!("{prefix}::{host}").parse().unwrap() }
    }

    /// The outside as another node, at 10.9.0.2 behind a real VXLAN tunnel, `flannel.1`.
    pub fn behind_vxlan(&self) -> Self {
        let name = self.name.clone();
        run(&format!(
            "ip link add flannel.1 up type vxlan id 1 dstport 8472 remote 192.0.2.2
             ip address add 10.9.0.1/24 dev flannel.1
             printf '%s\\n' 'link add far up type vxlan id 1 dstport 8472 remote 192.0.2.1' \
                 'address add 10.9.0.2/24 dev far' 'route add 10.0.0.0/8 via 10.9.0.1' | ip -n {name} -batch -"
        ));
        Self { name, address: "10.9.0.2".parse().unwrap() }
    }

    /// Runs `work` on a thread in this peer's namespace.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            self.enter();
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }

    /// Echoes one byte of each TCP connection and UDP datagram to `port`, for as long as the test runs.
    pub fn serve(&self, port: u16) {
        let address = (self.address, port);
        let (tcp, udp) = self
            .inside(|| (TcpListener::bind(address).unwrap(), UdpSocket::bind(address).unwrap()));
        let echo = |mut stream: TcpStream| {
            stream.read_exact(&mut [0]).and_then(|()| stream.write_all(b"!"))
        };
        std::thread::spawn(move || {
            tcp.incoming()
                .flatten()
                .for_each(|stream| drop(std::thread::spawn(move || echo(stream))));
        });
        std::thread::spawn(move || {
            while let Ok((_, client)) = udp.recv_from(&mut [0]) {
                _ = udp.send_to(b"!", client);
            }
        });
    }

    /// Whether a byte sent from the port `from` to a peer that `serve`s is answered.
    pub fn dials(&self, from: u16, server: SocketAddr, protocol: Protocol, wait: Duration) -> bool {
        let family = if server.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let kind = if let Protocol::Tcp = protocol { SockType::Stream } else { SockType::Datagram };
        let socket =
            self.inside(|| socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, None).unwrap());
        let (fd, wait) = (socket.as_raw_fd(), TimeVal::microseconds(wait.as_micros() as i64));
        socket::setsockopt(&socket, sockopt::SendTimeout, &wait).unwrap();
        socket::setsockopt(&socket, sockopt::ReceiveTimeout, &wait).unwrap();
        socket::bind(fd, &SockaddrStorage::from(SocketAddr::new(self.address, from))).unwrap();
        socket::connect(fd, &SockaddrStorage::from(server)).is_ok()
            && socket::send(fd, b"?", MsgFlags::MSG_NOSIGNAL).is_ok()
            && socket::recv(fd, &mut [0], MsgFlags::empty()) == Ok(1)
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

    fn tries(&self, server: &Self, wait: Duration) -> bool {
        let address = SocketAddr::new(server.address, next_port());
        let _listener = server.inside(|| TcpListener::bind(address).unwrap());
        let connect = || self.inside(|| TcpStream::connect_timeout(&address, wait));
        match connect() {
            // A search for a neighbour that began before a repair can still fail the first try after it.
            Err(error) if error.kind() == ErrorKind::HostUnreachable => connect().is_ok(),
            outcome => outcome.is_ok(),
        }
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
