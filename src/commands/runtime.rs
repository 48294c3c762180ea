//! `runtime enable`, `disable` and `status`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{Error, print};
use crate::capture::containers::Coverage;
use crate::containers::{Report, Row, Status};
use crate::model::text;
use crate::runtime::engines::wrapper::Wrapper;
use crate::runtime::engines::{self, Disable, Edit, Enable, Engine, State};

/// Lists the running containers.
type ReadContainers<'a> = &'a dyn Fn() -> Result<Report, crate::containers::Error>;

const UPGRADE_WARNING: &str = "\
An image that upgrades its iptables package at start cannot replace the mounted files. \
Give such a container IPTABLES_SHIM_INJECT=0.";

#[derive(Subcommand)]
pub enum Runtime {
    /// Put the wrapper in front of an engine's default runtime. It restarts nothing
    Enable(Change),
    /// Give an engine its own runtime back. Without ENGINE, every engine
    Disable(Change),
    /// Show which runtime each engine's configuration names
    ///
    /// The exit status is 1 if a wrapper cannot run, or if ENGINE's configuration cannot be read.
    Status(Target),
}

#[derive(Args)]
pub struct Target {
    #[arg(ignore_case = true)]
    engine: Option<Engine>,
    /// The engine's main configuration file, if it is not the usual one
    #[arg(long, value_name = "FILE", requires = "engine")]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    target: Target,
    /// Print the change as a diff, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Runtime {
    pub fn run(self, read_containers: ReadContainers) -> Result<u8, Error> {
        match self {
            Self::Enable(change) => change.locked(|| change.enable(read_containers)),
            Self::Disable(change) => change.locked(|| change.disable_each(read_containers)),
            Self::Status(target) => target.status(),
        }
    }
}

impl Change {
    fn locked(&self, work: impl FnOnce() -> Result<u8, Error>) -> Result<u8, Error> {
        let _lock = (!self.dry_run).then(engines::lock).transpose()?;
        let status = work()?;
        if self.dry_run {
            say("dry run: nothing was changed")?;
        }
        Ok(status)
    }

    fn enable(&self, read_containers: ReadContainers) -> Result<u8, Error> {
        let engine = self.target.engine.map_or_else(only_engine, Ok)?;
        let plan = Enable::plan(engine, self.target.config.as_deref())?;
        if !self.dry_run {
            plan.apply()?;
        }
        let Wrapper { path, runtime } = &plan.wrapper;
        say(&format!("{} -> {}, in front of {runtime}", path.display(), plan.shim.display()))?;
        self.report(&plan.edit)?;
        if let Some(command) = engine.restart_command() {
            say(&format!(
                "Nothing was restarted. To make {engine} use the wrapper, run: {command}"
            ))?;
        }
        say(match engine {
            Engine::Docker => {
                "Containers keep the runtime that they were created with: create again those that disagree."
            }
            Engine::Podman => {
                "A container gets the wrapper at its next start: restart those that disagree."
            }
            _ => "Pods keep the runtime that they were created with: delete those that disagree.",
        })?;
        list(read_containers, engine, "disagrees", |row| {
            matches!(row.status, Status::Fail | Status::Warn)
        })?;
        say(UPGRADE_WARNING)?;
        Ok(0)
    }

    /// A failure with one engine does not keep the wrapper on in the others.
    fn disable_each(&self, read_containers: ReadContainers) -> Result<u8, Error> {
        let mut engines = Vec::from_iter(self.target.engine);
        if engines.is_empty() {
            engines.extend(Engine::ALL.into_iter().filter(|&engine| engine.has_wrappers()));
        }
        if engines.is_empty() {
            say("The wrapper is enabled for no engine.")?;
        }
        let errors =
            engines.into_iter().filter_map(|engine| self.disable(engine, read_containers).err());
        Ok(errors.inspect(|error| crate::os::say(error)).count().min(1) as u8)
    }

    fn disable(&self, engine: Engine, read_containers: ReadContainers) -> Result<(), Error> {
        let config = self.target.config.as_deref();
        let stopped = Disable::stop_wrappers(engine, self.dry_run)?;
        for Wrapper { path, runtime } in &stopped {
            say(&format!(
                "{} only passes calls on to {runtime}, for the containers that name it",
                path.display()
            ))?;
        }
        let plan = Disable::plan(engine, config)?;
        if !self.dry_run {
            plan.apply()?;
        }
        plan.edits.iter().try_for_each(|edit| self.report(edit))?;
        if let Some(reason) = &plan.why_entry_stays {
            say(&format!(
                "Docker keeps an entry for the wrapper, since {reason}. Then run `iptables-shim runtime disable docker` again."
            ))?;
        }
        if let Some(command) = engine.restart_command().filter(|_| !plan.edits.is_empty()) {
            say(&format!(
                "Nothing was restarted. To make {engine} read the change, run: {command}"
            ))?;
        }
        if let Ok(State::ByHand(wrapper)) = State::of(engine, config) {
            let cause = format!("{engine} was given this wrapper by hand; take it out by hand");
            return Err(engines::Error::Unsupported(wrapper.into(), cause).into());
        }
        if !stopped.is_empty() {
            say(&format!(
                "Keep /etc/iptables-shim until {}.",
                match engine {
                    Engine::Docker => "`runtime status` shows no entry for the wrapper",
                    Engine::Podman => "every container that runs now has stopped",
                    _ => "the engine has restarted, and every pod from before is deleted",
                }
            ))?;
            say("A running container keeps the shim until its next start.")?;
            list(read_containers, engine, "has the shim", |row| row.agrees == Some("injected"))
        } else if plan.edits.is_empty() && plan.why_entry_stays.is_none() {
            say(&format!("The wrapper is not enabled for {engine}."))
        } else {
            Ok(())
        }
    }

    fn report(&self, edit: &Edit) -> Result<(), Error> {
        let outcome = match (&edit.before, &edit.after) {
            _ if !edit.changes_something() => "unchanged",
            _ if self.dry_run => return print(&edit.unified_diff()),
            (None, _) => "created",
            (_, None) => "removed",
            _ => "changed",
        };
        say(&format!("{}: {outcome}", edit.path.display()))
    }
}

impl Target {
    fn status(&self) -> Result<u8, Error> {
        let is_here = |engine: &Engine| engine.stands_alone() || engine.has_wrappers();
        let engines = match self.engine {
            Some(engine)
                if self.config.is_some() || engine.is_installed() || engine.has_wrappers() =>
            {
                vec![engine]
            }
            Some(engine) => return Err(engines::Error::NotInstalled(engine).into()),
            None => Engine::ALL.into_iter().filter(is_here).collect(),
        };
        if engines.is_empty() {
            say("This host has none of Docker, podman, containerd, CRI-O and k3s.")?;
        }
        let mut has_failed = false;
        for engine in engines {
            let state = State::of(engine, self.config.as_deref());
            let line = match state {
                Ok(State::Disabled(runtime)) if engine.has_entry(self.config.as_deref())? => {
                    format!(
                        "disabled, runs {runtime}; an entry for the wrapper remains, and `runtime disable` says what frees it"
                    )
                }
                Ok(State::Disabled(runtime)) => format!("disabled, runs {runtime}"),
                Ok(State::Enabled(wrapper)) => format!("enabled, in front of {}", wrapper.runtime),
                Ok(State::ByHand(wrapper)) => format!("enabled by hand, as {wrapper}"),
                Ok(State::Broken { wrapper, cause }) => {
                    has_failed = true;
                    format!("broken: {wrapper} cannot run: {cause}")
                }
                Err(error) if self.engine.is_some() => return Err(error.into()),
                Err(error) => format!("unknown: {error}"),
            };
            say(&format!("{engine}: {line}"))?;
        }
        Ok(has_failed.into())
    }
}

/// Names the running containers that `is_wanted` picks, unless they are known to be another engine's, or
/// out of the wrapper's reach.
fn list(
    read_containers: ReadContainers,
    engine: Engine,
    label: &str,
    is_wanted: fn(&Row) -> bool,
) -> Result<(), Error> {
    let report = match read_containers() {
        Ok(report) => report,
        // The change has been made, so this is no failure of the command.
        Err(error) => return print(&format!("  cannot list them: {error}\n")),
    };
    let is_engines =
        |row: &Row| row.engine.is_none_or(|its| its == engine) && row.wrapper != Coverage::Bypassed;
    let rows = report.rows.iter().filter(|row| is_engines(row) && is_wanted(row));
    let mut lines: Vec<_> = rows.map(|row| format!("{} {label}", row.title())).collect();
    lines.extend(report.gap());
    if lines.is_empty() {
        lines.push(format!("no running container {label}"));
    }
    lines.iter().try_for_each(|line| print(&format!("  {line}\n")))
}

fn only_engine() -> Result<Engine, engines::Error> {
    let found: Vec<_> = Engine::ALL.into_iter().filter(|engine| engine.stands_alone()).collect();
    let names: Vec<_> = found.iter().map(Engine::to_string).collect();
    match found[..] {
        [only] => Ok(only),
        [] => Err(engines::Error::WhichEngine("none in PATH".into())),
        _ => Err(engines::Error::WhichEngine(names.join(", "))),
    }
}

/// Prints a line, which may hold text from a configuration.
fn say(line: &str) -> Result<(), Error> {
    print(&(text::printable(line.as_bytes()) + "\n"))
}
