//! Which running containers agree with the host's backend.

mod judge;
mod row;
#[cfg(test)]
mod tests;

use crate::capture::containers::{self, Survey};
use crate::capture::{Captured, Machine, ReadError, rules, shim};
use crate::model::{Backend, markers};
use crate::ruleset::TableRules;
use judge::Standard;
pub use row::{Row, Status};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),

    #[error("this container does not show the host's processes; run it on the host")]
    Confined,
}

pub struct Report {
    /// Where the host's live rules point.
    pub backend: Backend,
    /// The worst come first.
    pub rows: Vec<Row>,
    /// How many processes could not be inspected. Containers may be missing from `rows` if any.
    pub hidden_processes: usize,
}

impl Report {
    pub fn read(machine: &Machine) -> Result<Self, Error> {
        shim::require_net_admin(machine)?;
        let backend = shim::host_backend(machine)?.backend;
        // The same as doctor defers, so that one capture serves both.
        let is_deferred = |table: &[u8]| table == rules::nft::KUBE_PROXY.as_bytes();
        Self::with(machine, backend, &rules::read(machine, backend.other(), is_deferred)?)
    }

    /// For a caller that has read the other backend's tables.
    pub fn with(machine: &Machine, backend: Backend, others: &[TableRules]) -> Result<Self, Error> {
        let Survey { containers, hidden_processes, is_confined, nft_version } =
            containers::survey(machine)?;
        if is_confined {
            return Err(Error::Confined);
        }
        let mut rows = Vec::new();
        if !containers.is_empty() {
            let standard = Standard {
                backend,
                kubelet_decides: kubelet_decides(machine, backend)?,
                is_split: others.iter().any(holds_rules),
                nft_version,
                missing_backends: containers::missing_backends(machine)?,
            };
            rows.extend(containers.iter().map(|container| standard.judge(container)));
        }
        rows.sort_by_key(|row| row.status);
        Ok(Self { backend, rows, hidden_processes })
    }

    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.status == status)
    }

    /// Those whose iptables is known to be at odds with the host's.
    pub fn disagreeing(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| matches!(row.status, Status::Fail | Status::Warn))
    }

    /// Says that the list may be incomplete, if it may.
    pub fn gap(&self) -> Option<String> {
        let count = Some(self.hidden_processes).filter(|&count| count > 0)?;
        Some(format!("{count} of the processes cannot be inspected without root's CAP_SYS_PTRACE"))
    }
}

fn holds_rules(table: &TableRules) -> bool {
    table.iptables().is_some() && table.acting_chains().next().is_some()
}

fn kubelet_decides(machine: &Machine, backend: Backend) -> Captured<bool> {
    let has_chains = |backend| -> Captured<bool> {
        Ok(!shim::sightings(machine, backend, markers::KUBELET)?.is_empty())
    };
    Ok(has_chains(backend)? && !has_chains(backend.other())?)
}
