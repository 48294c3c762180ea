//! Turning the wrapper on and off.
//!
//! Each step replaces one file, and they come in an order that leaves a working engine wherever a run
//! is killed: the wrapper exists before a configuration names it, and is never removed.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};

use super::docker::Docker;
use super::undo::Undo;
use super::wrapper::{self, Wrapper};
use super::{Edit, Engine, Error, OwnDropIn, Result, containerd, disk};

const LOCK: &str = "/run/iptables-shim-runtime.lock";

/// Keeps other runs of `enable` and `disable` waiting.
pub fn lock() -> Result<Flock<File>> {
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(LOCK);
    let lock = |file| Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno.into());
    file.and_then(lock).map_err(Error::cannot("lock", Path::new(LOCK)))
}

pub struct Enable {
    engine: Engine,
    pub shim: PathBuf,
    pub wrapper: Wrapper,
    pub edit: Edit,
    undo: Undo,
}

impl Enable {
    pub fn plan(engine: Engine, named: Option<&Path>) -> Result<Self> {
        if named.is_none() && !engine.is_installed() {
            return Err(Error::NotInstalled(engine));
        }
        let config = engine.config(named)?;
        let configuration = engine.load(&config, OwnDropIn::Skip)?;
        let program = configuration.runtime()?;
        let refuse =
            |cause| Err(Error::unsupported(&config, format!("{engine} calls {program}, {cause}")));
        let wrapper = if wrapper::is_managed(&program) {
            Wrapper::at(Path::new(&program))
        } else if wrapper::has_wrapper_name(&program) {
            return refuse("which is a wrapper already");
        } else if wrapper::is_sandbox(&program) {
            return refuse("whose containers do not share the host's firewall");
        } else {
            Wrapper::for_runtime(engine, &program)?
        };
        wrapper.require_runtime()?;
        let edit = configuration.edit_for(&wrapper.path.to_string_lossy())?;
        let undo = Undo::new(&config, &edit, Undo::read(engine)?);
        Ok(Self { engine, shim: wrapper::own_file()?, wrapper, edit, undo })
    }

    pub fn apply(&self) -> Result {
        self.wrapper.enable(&self.shim)?;
        if self.edit.changes_something() {
            self.undo.write(self.engine)?;
            self.edit.apply()?;
        }
        Ok(())
    }
}

/// The second half of `disable`. The first, `stop_wrappers`, works even if no file can be parsed.
pub struct Disable {
    engine: Engine,
    pub edits: Vec<Edit>,
    /// Why Docker's file keeps an entry for the wrapper, and what frees it.
    pub why_entry_stays: Option<String>,
    old_undo: Option<Undo>,
    /// For the entry that stays.
    new_undo: Option<Undo>,
}

impl Disable {
    /// Makes a pass-through of each enabled wrapper, which takes effect at once, and returns them.
    pub fn stop_wrappers(engine: Engine, dry_run: bool) -> Result<Vec<Wrapper>> {
        let mut wrappers = Wrapper::all_of(engine)?;
        wrappers.retain(Wrapper::is_enabled);
        if !dry_run {
            wrappers.iter().try_for_each(Wrapper::make_pass_through)?;
        }
        Ok(wrappers)
    }

    pub fn plan(engine: Engine, named: Option<&Path>) -> Result<Self> {
        let config = engine.config(named)?;
        let old_undo = Undo::read(engine)?;
        let undo = old_undo.as_ref();
        let mut why_entry_stays = None;
        let mut new_undo = None;
        let mut edits = match engine {
            Engine::Podman | Engine::Crio => vec![Edit::new(&disk::conf_drop_in(&config), None)?],
            Engine::Containerd | Engine::K3s => containerd::edits_to_disable(&config, undo)?,
            Engine::Docker => {
                let (edit, rest) = Docker::read(&config)?.edit_to_disable(undo)?;
                if let Some((reason, rest)) = rest {
                    why_entry_stays = Some(reason);
                    new_undo = Some(Undo::new(&config, &rest, None));
                }
                vec![edit]
            }
        };
        edits.retain(Edit::changes_something);
        Ok(Self { engine, edits, why_entry_stays, old_undo, new_undo })
    }

    pub fn apply(&self) -> Result {
        self.edits.iter().try_for_each(Edit::apply)?;
        match (&self.new_undo, &self.old_undo) {
            (Some(new), _) => new.write(self.engine),
            (None, Some(old)) => old.discard(self.engine),
            (None, None) => Ok(()),
        }
    }
}
