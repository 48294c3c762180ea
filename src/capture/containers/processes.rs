//! The processes in /proc, and which of them make up a container.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memchr::memmem;

use crate::os::files;
use crate::runtime::tree::{FileId, Tree};

const CAP_NET_ADMIN: u64 = 1 << 12;
const CAP_NET_RAW: u64 = 1 << 13;

/// Programs that only reap children. The entry script below them may set PATH anew.
const INITS: [&str; 5] = ["tini", "docker-init", "dumb-init", "catatonit", "podman-init"];

pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// At most 15 bytes of its program's name.
    pub name: String,
    /// Its PID in each namespace from that of /proc down to its own.
    pub nested_pids: Vec<u32>,
    bounding_set: u64,
    mount_namespace: OsString,
}

impl Process {
    /// The procfs crate parses every line of `status`, which takes too long for 10,000 processes.
    /// `buffer` is reused for the same reason.
    fn read(pid: u32, buffer: &mut Vec<u8>) -> io::Result<Self> {
        let namespace = std::fs::read_link(format!("/proc/{pid}/ns/mnt"))?;
        buffer.clear();
        // `take` saves the calls by which a `File` asks for its size.
        File::open(format!("/proc/{pid}/status"))?.take(u64::MAX).read_to_end(buffer)?;
        let field = |label: &str| {
            let start = memmem::find(buffer, label.as_bytes()).map(|at| at + label.len());
            let line = start.and_then(|start| buffer[start..].split(|&byte| byte == b'\n').next());
            String::from_utf8_lossy(line.unwrap_or_default())
        };
        // The kernel escapes a newline in the name, so a name cannot pass for another line.
        Ok(Self {
            pid,
            parent: field("\nPPid:\t").parse().unwrap_or(0),
            name: field("Name:\t").into(),
            nested_pids: field("\nNSpid:\t").split('\t').flat_map(str::parse).collect(),
            bounding_set: u64::from_str_radix(&field("\nCapBnd:\t"), 16).unwrap_or(u64::MAX),
            mount_namespace: namespace.into(),
        })
    }

    /// One of its files in /proc.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// The words of `cmdline` or `environ`.
    pub fn words(&self, name: &str) -> io::Result<Vec<PathBuf>> {
        let bytes = std::fs::read(self.path(name))?;
        Ok(bytes.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect())
    }

    pub fn tree(&self) -> io::Result<Tree> {
        Tree::open(self.path("root"))
    }

    /// Whether it shares a namespace, such as `net`, with the caller.
    pub fn shares(&self, namespace: &str) -> io::Result<bool> {
        let own = match std::fs::read_link(format!("/proc/self/ns/{namespace}")) {
            // The kernel is built without that kind.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
            own => own?,
        };
        Ok(std::fs::read_link(self.path("ns").join(namespace))? == own)
    }

    fn root(&self) -> Option<FileId> {
        Some(self.tree().ok()?.id)
    }

    /// Orders processes by age. PIDs wrap around, and only break a tie.
    fn start(&self) -> (u64, u32) {
        let status = procfs::process::Process::new(self.pid as i32).and_then(|one| one.stat());
        (status.map_or(u64::MAX, |status| status.starttime), self.pid)
    }
}

/// The processes of one mount namespace.
pub struct Group<'a> {
    /// The oldest of those that were started from outside. The others come from `docker exec`.
    pub first: &'a Process,
    members: Vec<&'a Process>,
}

impl Group<'_> {
    pub fn has_net_admin(&self) -> bool {
        self.members.iter().any(|member| member.bounding_set & CAP_NET_ADMIN != 0)
    }

    pub fn has_net_raw(&self) -> bool {
        self.members.iter().any(|member| member.bounding_set & CAP_NET_RAW != 0)
    }

    /// The process whose environment is the container's.
    pub fn main(&self) -> &Process {
        if !INITS.contains(&self.first.name.as_str()) {
            return self.first;
        }
        let children = self.members.iter().filter(|member| member.parent == self.first.pid);
        children.min_by_key(|child| child.start()).unwrap_or(&self.first)
    }
}

#[derive(Default)]
pub struct Processes {
    by_pid: HashMap<u32, Process>,
    /// How many this caller may not inspect.
    pub hidden: usize,
}

impl Processes {
    pub fn read() -> io::Result<Self> {
        let mut all = Self::default();
        let mut buffer = Vec::with_capacity(4096);
        for entry in std::fs::read_dir("/proc")? {
            let Some(Ok(pid)) = entry?.file_name().to_str().map(str::parse) else { continue };
            match Process::read(pid, &mut buffer) {
                Ok(process) => _ = all.by_pid.insert(pid, process),
                Err(error) if has_ended(&error) => {}
                // The kernel also answers EACCES for a process that ends during the call.
                Err(_) => {
                    all.hidden += usize::from(files::exists(format!("/proc/{pid}")) != Ok(false))
                }
            }
        }
        Ok(all)
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values()
    }

    /// The mount namespaces whose root is not `host_root`.
    pub fn containers(&self, host_root: FileId) -> Vec<Group<'_>> {
        let mut namespaces = HashMap::<_, Vec<_>>::new();
        for process in self.iter() {
            namespaces.entry(process.mount_namespace.as_os_str()).or_default().push(process);
        }
        if let Some(init) = self.get(1) {
            namespaces.remove(init.mount_namespace.as_os_str());
        }
        let groups = namespaces.into_values().filter_map(|members| self.group(members));
        groups.filter(|group| self.starts_a_container(group.first, host_root)).collect()
    }

    fn group<'a>(&self, members: Vec<&'a Process>) -> Option<Group<'a>> {
        let is_from_outside = |member: &&Process| {
            let parent = self.get(member.parent);
            parent.is_none_or(|parent| parent.mount_namespace != member.mount_namespace)
        };
        let entries = Vec::from_iter(members.iter().copied().filter(is_from_outside));
        let first = match entries[..] {
            [only] => only,
            _ => entries.into_iter().min_by_key(|entry| entry.start())?,
        };
        Some(Group { first, members })
    }

    /// A service with `PrivateTmp` has a mount namespace of its own, on the host or inside a container,
    /// but keeps its parent's root.
    fn starts_a_container(&self, first: &Process, host_root: FileId) -> bool {
        let Some(root) = first.root() else { return true };
        root != host_root && self.get(first.parent).and_then(Process::root) != Some(root)
    }
}

/// Whether an error from a file in /proc means that the process is gone.
pub fn has_ended(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH)) || error.kind() == ErrorKind::NotFound
}
