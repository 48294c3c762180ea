//! Security profiles under which the shim might not run. The engines' default ones allow it.

use serde::Deserialize;

/// How the names of the engines' own AppArmor profiles start. These let a container run any file.
const DEFAULT_PROFILES: [&str; 6] = [
    "unconfined",
    "docker-default",
    "containers-default",
    "cri-containerd.apparmor.d",
    "crio-default",
    "nerdctl-default",
];

/// The SELinux types that may run a file with one of the host's labels.
const UNCONFINED_TYPES: [&str; 2] = ["spc_t", "unconfined_t"];

/// The system calls of the shim's that a profile recorded from another program may lack.
const SYSTEM_CALLS: &str = "capget dup execve fchmod flock getdents64 getsockopt linkat pread64 \
    prlimit64 recvfrom sendto socket sysinfo unlinkat";
/// musl prefers these where an architecture has them, and glibc does not.
const OLDER_SYSTEM_CALLS: &str = if cfg!(target_arch = "x86_64") {
    "access lstat mkdir open readlink renameat stat"
} else {
    ""
};

pub fn by_apparmor(profile: &str) -> Option<String> {
    let is_default = DEFAULT_PROFILES.iter().any(|start| profile.starts_with(start));
    (!profile.is_empty() && !is_default).then(|| format!("the AppArmor profile {profile}"))
}

/// A label has the form `user:role:type:level`.
pub fn by_selinux(label: &str) -> Option<String> {
    let kind = label.split(':').nth(2)?;
    (!UNCONFINED_TYPES.contains(&kind)).then(|| format!("the SELinux type {kind}"))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seccomp {
    default_action: String,
    syscalls: Option<Vec<SeccompRule>>,
}

#[derive(Deserialize)]
struct SeccompRule {
    names: Vec<String>,
    action: String,
    args: Option<Vec<serde::de::IgnoredAny>>,
}

impl Seccomp {
    pub fn confinement(&self) -> Option<String> {
        let mut calls =
            [SYSTEM_CALLS, OLDER_SYSTEM_CALLS].into_iter().flat_map(str::split_whitespace);
        let call = calls.find(|call| !self.allows(call))?;
        Some(format!("a seccomp profile without {call}"))
    }

    /// A call that is refused only for some arguments counts as allowed: the default profiles treat
    /// `socket` so.
    fn allows(&self, call: &str) -> bool {
        let passes = |action: &str| matches!(action, "SCMP_ACT_ALLOW" | "SCMP_ACT_LOG");
        let is_for_call = |rule: &&SeccompRule| rule.names.iter().any(|name| name == call);
        let mut rules = self.syscalls.iter().flatten().filter(is_for_call);
        if passes(&self.default_action) {
            rules.all(|rule| passes(&rule.action) || rule.args.iter().flatten().next().is_some())
        } else {
            rules.any(|rule| passes(&rule.action))
        }
    }
}
