//! The verdict on one container. Its text is escaped, and safe to print.

use serde::Serialize;

use crate::capture::containers::{Coverage, Engine, Identity};
use crate::model::{Backend, text};

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fail,
    Warn,
    Unknown,
    Ok,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Fail, Self::Warn, Self::Unknown, Self::Ok];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Warn => "warn",
            Self::Unknown => "unknown",
            Self::Ok => "ok",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub status: Status,
    pub pid: u32,
    pub name: String,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub engine: Option<Engine>,
    /// `host` or `own`.
    pub network: Option<&'static str>,
    /// The file that its `iptables` leads to.
    pub iptables: Option<String>,
    /// Where its calls go.
    pub backend: Option<Backend>,
    /// How it comes to use the right backend: `installed`, `mounted`, `injected` or, in the host's
    /// network, `luck`.
    pub agrees: Option<&'static str>,
    pub cause: String,
    pub remedy: Option<String>,
    /// It is in the host's network, and calls the backend that the host does not use.
    #[serde(skip)]
    pub is_in_other_backend: bool,
    /// The shim is at `iptables`, whatever that file is called.
    #[serde(skip)]
    pub has_shim: bool,
    #[serde(skip)]
    pub wrapper: Coverage,
}

impl Row {
    /// A row that says only who the container is.
    pub(super) fn unknown(pid: u32, identity: &Identity) -> Self {
        Self {
            status: Status::Unknown,
            pid,
            name: escape(&identity.name),
            pod: identity.pod.as_deref().map(escape),
            namespace: identity.namespace.as_deref().map(escape),
            image: identity.image.as_deref().map(escape),
            engine: identity.engine,
            network: None,
            iptables: None,
            backend: None,
            agrees: None,
            cause: String::new(),
            remedy: None,
            is_in_other_backend: false,
            has_shim: false,
            wrapper: identity.wrapper,
        }
    }

    /// `NAMESPACE/POD/CONTAINER` in Kubernetes, and otherwise the container's name.
    pub fn full_name(&self) -> String {
        let parts = [self.namespace.as_deref(), self.pod.as_deref(), Some(&self.name)];
        Vec::from_iter(parts.into_iter().flatten()).join("/")
    }

    /// Whether its names or its image hold `word`, in any case.
    pub fn mentions(&self, word: &str) -> bool {
        let names = format!("{} {}", self.full_name(), self.image.as_deref().unwrap_or_default());
        names.to_lowercase().contains(&word.to_lowercase())
    }

    /// For use in a sentence.
    pub fn title(&self) -> String {
        format!("{} (PID {})", self.full_name(), self.pid)
    }
}

pub(super) fn escape(text: &str) -> String {
    text::printable(text.as_bytes())
}
