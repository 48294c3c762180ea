//! A model host, with a backend that it really uses, and all that can happen on it.

use iptables_shim::decide::decide;
use iptables_shim::model::{Backend, Claim};

use super::fake::{Fake, Side};

/// What one backend holds, by who put it there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Contents {
    /// 4 from a running kubelet, 1 for a stale hint.
    pub kubelet: u8,
    pub docker: bool,
    /// The host's own firewall: a few plain rules.
    pub firewall: bool,
    pub drop_policy: bool,
    /// Many plain rules, from a container with a backend of its own.
    pub strays: bool,
    /// One rule from the client that calls the shim.
    pub ban: bool,
}

impl Contents {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn rules(self) -> u64 {
        [(self.docker, 2), (self.firewall, 5), (self.strays, 20), (self.ban, 1)]
            .iter()
            .map(|&(is_there, count)| if is_there { count } else { 0 })
            .sum()
    }
}

/// Which calls can see the host's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sight {
    Never,
    Always,
    Sometimes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    /// The backend that the host's programs use.
    pub host: Backend,
    pub has_switched: bool,
    pub runs_kubelet: bool,
    /// Where the host's link leads, which may be the backend that the host does not use.
    pub link: Backend,
    pub link_has_changed: bool,
    pub sight: Sight,
    pub contents: [Contents; 2],
    pub claim: Option<Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    KubeletStarts,
    DockerStarts,
    FirewallStarts {
        drop_policy: bool,
    },
    /// A firewall reload empties the host's backend.
    Reload,
    StraysCome,
    StraysGo,
    /// The operator empties the backend that the host does not use.
    OtherIsCleared,
    /// The host changes backend and its link follows. Its old rules stay behind.
    HostSwitches,
    /// The client's container is made anew, without its cache.
    Restart,
    Call {
        command: Command,
        sees_link: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    List,
    Ban,
    Unban,
    /// `-F` and `-X` of the filter table.
    Flush,
}

impl World {
    /// Every host before anything has run on it. A node may have a stale hint from an earlier life.
    pub fn beginnings() -> Vec<Self> {
        let mut all = Vec::new();
        for host in Backend::BOTH {
            for (sight, link) in [
                (Sight::Never, host),
                (Sight::Always, host),
                (Sight::Always, host.other()),
                (Sight::Sometimes, host),
            ] {
                for (runs_kubelet, stale_hint) in [(false, 0), (true, 0), (true, 1)] {
                    let mut contents = [Contents::default(); 2];
                    contents[host.other() as usize].kubelet = stale_hint;
                    let (has_switched, link_has_changed, claim) = (false, false, None);
                    all.push(Self {
                        host,
                        has_switched,
                        runs_kubelet,
                        link,
                        link_has_changed,
                        sight,
                        contents,
                        claim,
                    });
                }
            }
        }
        all
    }

    pub fn of(&self, backend: Backend) -> Contents {
        self.contents[backend as usize]
    }

    /// What can happen next.
    pub fn events(&self) -> Vec<Event> {
        let mut events = vec![
            Event::DockerStarts,
            Event::FirewallStarts { drop_policy: false },
            Event::FirewallStarts { drop_policy: true },
            Event::Reload,
            Event::StraysCome,
            Event::StraysGo,
            Event::OtherIsCleared,
            Event::Restart,
        ];
        events.extend(self.runs_kubelet.then_some(Event::KubeletStarts));
        events.extend((!self.has_switched).then_some(Event::HostSwitches));
        for (sees_link, never) in [(false, Sight::Always), (true, Sight::Never)] {
            let commands = [Command::List, Command::Ban, Command::Unban, Command::Flush];
            let calls = commands.map(|command| Event::Call { command, sees_link });
            events.extend(calls.into_iter().filter(|_| self.sight != never));
        }
        events
    }

    /// Lets it happen. For a call, this returns where the real `decide` sends it.
    pub fn apply(&mut self, event: Event) -> Option<Backend> {
        let (own, other) = (self.host as usize, self.host.other() as usize);
        match event {
            Event::KubeletStarts => self.contents[own].kubelet = 4,
            Event::DockerStarts => self.contents[own].docker = true,
            Event::FirewallStarts { drop_policy } => {
                (self.contents[own].firewall, self.contents[own].drop_policy) = (true, drop_policy)
            }
            Event::Reload => self.contents[own] = Contents::default(),
            Event::StraysCome => self.contents[other].strays = true,
            Event::StraysGo => self.contents[other].strays = false,
            Event::OtherIsCleared => self.contents[other] = Contents::default(),
            Event::HostSwitches => {
                self.link_has_changed = self.link == self.host;
                (self.host, self.link, self.has_switched) =
                    (self.host.other(), self.host.other(), true)
            }
            Event::Restart => self.claim = None,
            Event::Call { command, sees_link } => return Some(self.call(command, sees_link)),
        }
        None
    }

    fn call(&mut self, command: Command, sees_link: bool) -> Backend {
        let [legacy, nft] = self.contents.map(|contents| Side {
            kubelet: contents.kubelet.into(),
            daemon: contents.docker,
            rules: contents.rules(),
            drop_policy: contents.drop_policy,
            ..Side::default()
        });
        let evidence =
            Fake { legacy, nft, link: sees_link.then_some(self.link), ..Fake::default() };
        let decision = decide(&evidence, self.claim).unwrap();
        self.claim = decision.claim.or(self.claim);
        let contents = &mut self.contents[decision.backend as usize];
        match command {
            Command::List => {}
            Command::Ban => contents.ban = true,
            Command::Unban => contents.ban = false,
            Command::Flush => {
                *contents = Contents {
                    kubelet: contents.kubelet,
                    drop_policy: contents.drop_policy,
                    ..Contents::default()
                }
            }
        }
        decision.backend
    }
}
