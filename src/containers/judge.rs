//! Whether one container agrees with the host. No I/O.

use super::row::{Row, Status, escape};
use crate::capture::containers::{
    Command, Container, Coverage, Engine, Inside, Mode, Obstacle, Placement, Program, Setup, Shim,
};
use crate::capture::iptables::{NEW_ENCODING, Version};
use crate::model::Backend;

/// What containers are compared with.
pub struct Standard {
    pub backend: Backend,
    /// Kubelet's chains show the backend, and iptables-wrappers goes by those too.
    pub kubelet_decides: bool,
    /// The other backend holds rules.
    pub is_split: bool,
    pub nft_version: Option<Version>,
    pub missing_backends: Vec<Backend>,
}

/// The verdict on one of a container's commands.
struct Verdict {
    status: Status,
    backend: Option<Backend>,
    cause: String,
    remedy: Option<Remedy>,
}

enum Remedy {
    /// The runtime wrapper, or the mount.
    AddShim,
    Other(String),
}

impl Verdict {
    fn new(status: Status, backend: Option<Backend>, cause: impl Into<String>) -> Self {
        Self { status, backend, cause: cause.into(), remedy: None }
    }

    fn needs_shim(self) -> Self {
        Self { remedy: Some(Remedy::AddShim), ..self }
    }

    fn needs(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(Remedy::Other(remedy.into())), ..self }
    }
}

const UNSET_MODE: &str = "Remove IPTABLES_MODE from its environment.";
const USE_HOSTS: &str =
    "Give it the host's own iptables, with the mounts that `iptables-shim mounts` prints.";

impl Standard {
    pub fn judge(&self, container: &Container) -> Row {
        let row = Row::unknown(container.pid, &container.identity);
        let setup = match &container.inside {
            Inside::Seen(setup) => setup,
            Inside::Sandboxed => {
                let cause = "it runs on a kernel of its own, as under gVisor or Kata".into();
                return Row { cause, ..row };
            }
            Inside::Unreadable(why) => {
                return Row { cause: format!("its files cannot be read: {}", escape(why)), ..row };
            }
        };
        let Some((command, verdict)) = self.worst_command(setup) else { return row };
        let is_in_other_backend =
            setup.is_in_hosts_network && verdict.backend == Some(self.backend.other());
        let has_shim = matches!(command.program, Program::Shim(_));
        // In a network of its own there is nothing to match, so it takes no luck.
        let agrees = match setup.is_in_hosts_network {
            true => verdict.backend == Some(self.backend),
            false => verdict.status == Status::Ok && has_shim,
        };
        Row {
            status: verdict.status,
            network: Some(if setup.is_in_hosts_network { "host" } else { "own" }),
            iptables: Some(escape(&command.path)),
            backend: verdict.backend,
            agrees: agrees.then(|| means(&command.program)),
            cause: verdict.cause,
            remedy: verdict.remedy.map(|remedy| match remedy {
                Remedy::AddShim => add_shim(&row, setup.obstacle.as_ref()),
                Remedy::Other(text) => text,
            }),
            is_in_other_backend,
            has_shim,
            ..row
        }
    }

    fn worst_command<'a>(&self, setup: &'a Setup) -> Option<(&'a Command, Verdict)> {
        let verdicts = setup.commands.iter().map(|command| (command, self.command(setup, command)));
        let mut verdicts = Vec::from_iter(verdicts);
        // A mere warning about another name must not hide that `iptables` itself is unknown.
        if verdicts.first()?.1.status == Status::Unknown {
            verdicts.retain(|(_, verdict)| verdict.status != Status::Warn);
        }
        verdicts.into_iter().min_by_key(|(_, verdict)| verdict.status)
    }

    fn command(&self, setup: &Setup, command: &Command) -> Verdict {
        let name = escape(&command.name);
        let unknown = |what| Verdict::new(Status::Unknown, None, format!("its {name} {what}"));
        let other = self.backend.other();
        let is_forced_astray = setup.is_in_hosts_network && setup.mode == Mode::Forced(other);
        match &command.program {
            Program::Real(real) if setup.is_in_hosts_network && real.backend == other => {
                self.in_other_backend(&format!("its {name} leads to {other}")).needs_shim()
            }
            // Entry scripts read the variable too, so it counts without the shim.
            _ if is_forced_astray => {
                self.in_other_backend(&format!("its IPTABLES_MODE is {other}")).needs(UNSET_MODE)
            }
            Program::Real(real) => {
                let fault = self.fault(setup, real.backend, real.version, setup.has_hosts_lock);
                let cause = format!("its {name} leads to {}", real.backend);
                fault.unwrap_or(Verdict::new(Status::Ok, Some(real.backend), cause))
            }
            Program::Shim(shim) => self.shim(setup, shim),
            Program::Wrappers if !setup.is_in_hosts_network => {
                unknown("is iptables-wrappers, which has not chosen a backend yet")
            }
            Program::Wrappers if self.kubelet_decides => {
                let cause = "iptables-wrappers follows kubelet's chains";
                self.fault(setup, self.backend, None, setup.has_hosts_lock).unwrap_or(Verdict::new(
                    Status::Ok,
                    Some(self.backend),
                    cause,
                ))
            }
            Program::Wrappers => {
                let cause =
                    "iptables-wrappers goes by kubelet's chains, and they do not decide here";
                Verdict::new(Status::Warn, None, cause).needs_shim()
            }
            Program::Script => unknown("is a script"),
            Program::Dangling => unknown("leads to no file that can be run"),
            Program::Unrecognized => unknown("is no program that the shim knows"),
        }
    }

    /// Many privileged images never call iptables, so this fails only once there are rules to show for it.
    fn in_other_backend(&self, how: &str) -> Verdict {
        let other = self.backend.other();
        let (status, rules) = match self.is_split {
            true => (Status::Fail, "holds rules"),
            false => (Status::Warn, "holds no rules yet"),
        };
        let cause = format!("the host uses {}, but {how}, which {rules}", self.backend);
        Verdict::new(status, Some(other), cause)
    }

    fn shim(&self, setup: &Setup, shim: &Shim) -> Verdict {
        let binary = |backend| shim.binaries.iter().find(|real| real.backend == backend);
        let works = |backend| binary(backend).is_some() && self.lack(setup, backend).is_none();
        let (backend, cause) = match setup.mode {
            Mode::Invalid => {
                let cause = "its IPTABLES_MODE is not legacy, nft or auto, so every call fails";
                return Verdict::new(Status::Fail, None, cause).needs(UNSET_MODE);
            }
            Mode::Forced(backend) => (backend, format!("its IPTABLES_MODE is {backend}")),
            Mode::Auto if setup.is_in_hosts_network => {
                (self.backend, "the shim follows the host".into())
            }
            Mode::Auto if Backend::BOTH.into_iter().any(works) => {
                return Verdict::new(Status::Ok, None, "the shim picks a backend that works there");
            }
            Mode::Auto => {
                let cause = "the shim has no binary there of a backend that works";
                return Verdict::new(Status::Warn, None, cause).needs(USE_HOSTS);
            }
        };
        let Some(real) = binary(backend) else {
            let cause = format!("the shim has no {backend} binary there, so its calls fail");
            return Verdict::new(Status::Warn, None, cause).needs(USE_HOSTS);
        };
        let has_hosts_lock = setup.has_hosts_lock || shim.lends_hosts_lock;
        match self.fault(setup, backend, real.version, has_hosts_lock) {
            None => Verdict::new(Status::Ok, Some(backend), cause),
            Some(fault) if !setup.is_in_hosts_network => fault.needs(UNSET_MODE),
            Some(fault) if backend == Backend::Nft && shim.placement == Placement::Injected => {
                fault
                    .needs("Set IPTABLES_SHIM_PREFER=host in its environment, and create it again.")
            }
            Some(fault) => fault,
        }
    }

    /// What is wrong with a container's use of a backend that it may use.
    fn fault(
        &self,
        setup: &Setup,
        backend: Backend,
        version: Option<Version>,
        has_hosts_lock: bool,
    ) -> Option<Verdict> {
        let warn = |cause| Verdict::new(Status::Warn, Some(backend), cause);
        if let Some(lack) = self.lack(setup, backend) {
            let verdict = warn(format!("its calls go to {backend}, which cannot work: {lack}"));
            return Some(match setup.is_in_hosts_network {
                true => verdict.needs("Add NET_RAW to its capabilities."),
                false => verdict.needs_shim(),
            });
        }
        if !setup.is_in_hosts_network {
            return None;
        }
        if backend == Backend::Legacy {
            let cause = "it lacks the host's xtables lock, so it and the host can overwrite each other's rules";
            let remedy = "Mount the host's /run/xtables.lock at that path, and create it again.";
            return (!has_hosts_lock).then(|| warn(cause.into()).needs(remedy));
        }
        let (its, hosts) = version.zip(self.nft_version)?;
        let cause = format!(
            "its iptables is {its} and the host's is {hosts}; the older can lose a match of the newer's rules and leave a bare DROP"
        );
        ((its < NEW_ENCODING) != (hosts < NEW_ENCODING)).then(|| warn(cause).needs(USE_HOSTS))
    }

    /// Why a backend does not work in this container.
    fn lack(&self, setup: &Setup, backend: Backend) -> Option<&'static str> {
        let is_missing = !setup.is_in_hosts_network && self.missing_backends.contains(&backend);
        match backend {
            Backend::Legacy if !setup.has_net_raw => Some("it lacks NET_RAW"),
            Backend::Legacy if is_missing => Some("the kernel has not loaded ip_tables"),
            Backend::Nft if is_missing => Some("the kernel lacks nf_tables"),
            _ => None,
        }
    }
}

fn means(program: &Program) -> &'static str {
    match program {
        Program::Shim(Shim { placement: Placement::Installed, .. }) => "installed",
        Program::Shim(Shim { placement: Placement::Mounted, .. }) => "mounted",
        Program::Shim(Shim { placement: Placement::Injected, .. }) => "injected",
        _ => "luck",
    }
}

fn add_shim(row: &Row, obstacle: Option<&Obstacle>) -> String {
    if let Some(Obstacle { reason, remedy }) = obstacle {
        let [reason, remedy] = [reason, remedy].map(|text| escape(text));
        return format!(
            "The runtime wrapper leaves it alone, because {reason}. To fix that, {remedy}."
        );
    }
    const MOUNT: &str = "give it the mounts that `iptables-shim mounts` prints";
    let engine = row.engine.map_or("ENGINE".into(), |engine| engine.to_string());
    let is_enabled =
        format!("The runtime wrapper is enabled for {engine}, and this container predates it.");
    match row.wrapper {
        Coverage::Disabled => {
            format!(
                "Run `iptables-shim runtime enable {engine}`, or {MOUNT}. Then create it again."
            )
        }
        Coverage::Enabled if row.engine == Some(Engine::Podman) => {
            format!("{is_enabled} Restart it.")
        }
        Coverage::Enabled => {
            format!("{is_enabled} Create it again, once {engine} has read the change.")
        }
        Coverage::Bypassed => {
            format!(
                "ctr and nerdctl do not use the runtime wrapper, so {MOUNT}. Then create it again."
            )
        }
    }
}
