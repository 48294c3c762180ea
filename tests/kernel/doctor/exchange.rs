//! A real connection's fate, told by what arrives and by the links' counters, with no wait for silence.
//!
//! One thread on one CPU plays the client and every server. Each packet that they send, or that the
//! kernel sends in answer, passes through that CPU's backlog queue, in order. So once a datagram has
//! gone round a loopback of its own and no link's counter has moved, nothing is on its way any more.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, SockaddrStorage};
use nix::unistd::Pid;

use super::*;

pub struct Servers {
    tcp: Vec<TcpListener>,
    udp: Vec<UdpSocket>,
    /// It sends to itself, in a namespace of its own.
    marker: UdpSocket,
}

pub struct Dial<'a> {
    pub client: &'a Peer,
    pub source: SocketAddr,
    pub server: SocketAddr,
    pub protocol: Protocol,
}

impl Servers {
    pub fn new<'a>(peers: impl Iterator<Item = &'a Peer>, ports: &[u16]) -> Self {
        let marker = Peer::alone().inside(|| UdpSocket::bind("127.0.0.1:1").unwrap());
        marker.connect(marker.local_addr().unwrap()).unwrap();
        marker.set_read_timeout(Some(PATIENT)).unwrap();
        let mut servers = Self { tcp: Vec::new(), udp: Vec::new(), marker };
        for peer in peers {
            peer.inside(|| {
                for &port in ports {
                    servers.tcp.push(TcpListener::bind((peer.address, port)).unwrap());
                    servers.udp.push(UdpSocket::bind((peer.address, port)).unwrap());
                }
            });
        }
        servers.tcp.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        servers.udp.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        servers
    }

    /// Whether a byte from the client is answered. If it `is_expected`, the kernel also gets time to
    /// repeat a lost search for a neighbour.
    pub fn answer(&self, dial: &Dial, is_expected: bool) -> bool {
        let family = if dial.server.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let kind =
            if let Protocol::Tcp = dial.protocol { SockType::Stream } else { SockType::Datagram };
        let deadline = Instant::now() + if is_expected { PATIENT } else { Duration::ZERO };
        let counters = std::fs::File::open("/proc/self/net/dev").unwrap();
        dial.client.inside(|| {
            let mut cpus = CpuSet::new();
            cpus.set(sched_getcpu().unwrap()).unwrap();
            sched_setaffinity(Pid::from_raw(0), &cpus).unwrap();
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let client = socket::socket(family, kind, flags, None).unwrap();
            let fd = client.as_raw_fd();
            socket::bind(fd, &SockaddrStorage::from(dial.source)).unwrap();
            if !matches!(
                socket::connect(fd, &SockaddrStorage::from(dial.server)),
                Ok(()) | Err(Errno::EINPROGRESS)
            ) {
                return false;
            }
            let mut streams = Vec::new();
            let mut has_sent = false;
            loop {
                let before = read_again(&counters);
                self.marker.send(b".").unwrap();
                self.marker.recv(&mut [0]).unwrap();
                if !has_sent {
                    match socket::send(fd, b"?", MsgFlags::MSG_NOSIGNAL) {
                        Err(Errno::EAGAIN) => {}
                        Err(_) => return false,
                        Ok(_) => has_sent = true,
                    }
                }
                self.echo(&mut streams);
                match socket::recv(fd, &mut [0], MsgFlags::empty()) {
                    Err(Errno::EAGAIN) if read_again(&counters) != before => {}
                    Err(Errno::EAGAIN) if Instant::now() < deadline => {
                        std::thread::sleep(Duration::from_millis(1))
                    }
                    received => return received == Ok(1),
                }
            }
        })
    }

    /// Answers all that has arrived.
    fn echo(&self, streams: &mut Vec<TcpStream>) {
        for (stream, _) in self.tcp.iter().filter_map(|listener| listener.accept().ok()) {
            stream.set_nonblocking(true).unwrap();
            streams.push(stream);
        }
        for stream in streams {
            if stream.read(&mut [0]).is_ok_and(|count| count == 1) {
                _ = stream.write(b"!");
            }
        }
        for socket in &self.udp {
            loop {
                match socket.recv_from(&mut [0]) {
                    Ok((_, client)) => _ = socket.send_to(b"!", client),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => panic!("{error}"),
                }
            }
        }
    }
}

fn read_again(mut file: &std::fs::File) -> String {
    std::io::Seek::rewind(&mut file).unwrap();
    std::io::read_to_string(file).unwrap()
}
