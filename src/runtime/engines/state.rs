//! Whether an engine's files name the wrapper, and whether that can run.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{AccessFlags, access};

use super::wrapper::{self, Wrapper};
use super::{Engine, OwnDropIn, Result, disk};
use crate::runtime::record::{NAME_PREFIX, Record};

/// What an engine's files say. Its daemon may not have read them yet.
pub enum State {
    /// With the runtime that it calls.
    Disabled(String),
    Enabled(Wrapper),
    /// Someone else named this wrapper in its configuration.
    ByHand(String),
    Broken {
        wrapper: String,
        cause: String,
    },
}

impl State {
    pub fn of(engine: Engine, config: Option<&Path>) -> Result<Self> {
        let program = engine.load(&engine.config(config)?, OwnDropIn::Read)?.runtime()?;
        if !wrapper::has_wrapper_name(&program) {
            return Ok(Self::Disabled(program));
        }
        let managed = wrapper::is_managed(&program).then(|| Wrapper::at(Path::new(&program)));
        // A bare name may be in the daemon's PATH though it is not in ours, so the state is unknown.
        if let Some(wrapper) = managed.as_ref().filter(|wrapper| !wrapper.runtime.contains('/')) {
            wrapper.require_runtime()?;
        }
        if let Some(cause) = why_it_cannot_run(&program) {
            return Ok(Self::Broken { wrapper: program, cause });
        }
        if managed.as_ref().is_some_and(|wrapper| {
            wrapper.is_enabled() && access(&wrapper.link(), AccessFlags::X_OK).is_err()
        }) {
            let cause = "the shim that it calls is gone, so containers start without it".into();
            return Ok(Self::Broken { wrapper: program, cause });
        }
        Ok(match managed {
            None => Self::ByHand(program),
            Some(wrapper) if wrapper.is_enabled() => Self::Enabled(wrapper),
            Some(wrapper) => Self::Disabled(wrapper.runtime),
        })
    }

    /// Whether `of` could find a wrapper. This runs no program, and reads no process.
    pub fn may_have_wrapper(engine: Engine) -> bool {
        let list = |directory: &Path| disk::list(directory).unwrap_or_default();
        let names_it = |path: &PathBuf| {
            let extensions = ["json", "toml", "conf"];
            path.extension().is_some_and(|end| extensions.iter().any(|known| end == *known))
                && disk::read(path).ok().flatten().is_some_and(|text| text.contains(NAME_PREFIX))
        };
        let near_config = list(&engine.default_config().with_file_name(""));
        engine.has_wrappers()
            || near_config.iter().any(|path| names_it(path) || list(path).iter().any(names_it))
    }
}

/// Asks for the version, which a working wrapper leaves to the real runtime.
fn why_it_cannot_run(program: &str) -> Option<String> {
    // Without its record the wrapper would still start containers, but perhaps with the wrong runtime.
    if let Err(error) = Record::of(Path::new(program)) {
        return Some(error.to_string());
    }
    let output = match Command::new(program).arg("--version").output() {
        Ok(output) => output,
        Err(error) => return Some(error.to_string()),
    };
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Some(said.lines().last().map_or(output.status.to_string(), String::from));
    }
    let is_shims_own = output.stdout.starts_with(b"iptables-shim ");
    is_shims_own.then(|| "it leads to a release of the shim that has no wrapper".into())
}
