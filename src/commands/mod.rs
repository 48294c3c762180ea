//! The management commands, which run under any name that is not an iptables name.

mod capture;
mod containers;
mod doctor;
mod error;
mod exec;
mod explain;
mod format;
mod k3s;
mod mounts;
mod runtime;
mod seconds;
mod trace;
mod watch;

use std::ffi::{CStr, OsStr};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use clap::{Parser, Subcommand};
use nix::unistd::{getegid, geteuid, getgid, getuid};

use crate::capture::{LiveSource, on_one_generation};
use crate::containers::Report;
use crate::exec::Locator;
use crate::proxy::invocation::Invocation;
use crate::proxy::{Host, Settings};
use crate::{cache, install, os};
pub use capture::read_all;
use error::Error;

const AFTER_HELP: &str = "\
Called as iptables, ip6tables or one of their -save and -restore names, the shim
picks the host's backend and becomes the real program.

Environment:
  IPTABLES_MODE            legacy, nft or auto (the default)
  IPTABLES_SHIM_HOST_ROOT  Where the host's programs are mounted
  IPTABLES_SHIM_PREFER     host runs the host's own iptables; image is the default
  IPTABLES_SHIM_BIN_DIR    The only directory to search for the real binaries
  IPTABLES_SHIM_STATE_DIR  The cache's directory (default /run/iptables-shim,
                           or one in /dev/shm)
  IPTABLES_SHIM_DEBUG      1 prints each call's backend, reason and binary
  IPTABLES_SHIM_PIN        1 pins on the first call that kubelet's chains decide";

/// Runs the iptables backend, legacy or nft, that the host uses
#[derive(Parser)]
#[command(name = "iptables-shim", version, propagate_version = true, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the host's backend: legacy or nft
    Detect,
    /// Show what both backends hold, and which step decides between them
    Explain {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Decide once, set IPTABLES_MODE, and become COMMAND
    Exec(exec::Exec),
    /// List the running containers that may write rules, and whether each agrees with this host
    ///
    /// Run it on the host. It only reads. The exit status is 0 with no failure, 1 with one, and 2 when
    /// it could not read the rules or the processes.
    Containers(containers::Containers),
    /// Name what keeps this node's rules from working, and the commands that fix it
    ///
    /// It changes no rule. The exit status is 0 with no failure, 1 with one, and 2 when it could not
    /// read the rules.
    Doctor(doctor::Doctor),
    /// Follow one connection through every rule of this host, and show why it passes or dies
    ///
    /// It sends no packet and changes no rule. The exit status is 0 for accept, 1 for drop, 3 for
    /// unknown, 2 for bad input, and 4 when it could not read the rules.
    Trace(trace::Trace),
    /// Save what doctor, trace and containers read into one file, to attach to a report
    ///
    /// They answer from it with --from FILE, on any machine and without root. It changes no rule, and
    /// says what the file holds. The exit status is 4 without CAP_NET_ADMIN, or when the rules kept
    /// changing. Any other read that fails is saved as a failure.
    Capture(capture::Capture),
    /// Print a line when kubelet's or Docker's rules are flushed or restored, or the backend changes or splits
    Watch(watch::Watch),
    /// Clear the cache of earlier answers, for every network namespace
    Forget,
    /// Put the shim in the place of the iptables names and their real binaries. This also unpins them
    Install(install::Install),
    /// Put back what was there before install or pin
    Uninstall(install::Uninstall),
    /// Point the iptables names straight at one backend's real binary
    Pin(install::Pin),
    /// Print the mounts that make an unchanged image use this host's iptables
    ///
    /// They put the shim over the image's real binaries, and this host's binaries and libraries under
    /// /.iptables-shim/host. All are read-only. Run it on the host.
    Mounts(mounts::Mounts),
    /// Make every container of an engine agree with this host, through a wrapper around its runtime
    #[command(subcommand)]
    Runtime(runtime::Runtime),
}

impl Command {
    fn is_about_a_capture(&self) -> bool {
        match self {
            Self::Containers(command) => command.subject.is_capture(),
            Self::Doctor(command) => command.subject.is_capture(),
            Self::Trace(command) => command.subject.is_capture(),
            _ => false,
        }
    }

    /// The exit status after an error that has none of its own. For some commands, 1 is a verdict.
    fn status_of_error(&self) -> u8 {
        match self {
            Self::Trace(_) => 4,
            Self::Doctor(_) | Self::Containers(_) => 2,
            _ => 1,
        }
    }
}

/// Runs a command and returns its exit status.
pub(crate) fn run(invocation: Invocation, arguments: &[&CStr]) -> u8 {
    let words = arguments.iter().map(|argument| OsStr::from_bytes(argument.to_bytes()));
    let mut status_of_error = 1;
    let outcome = match invocation {
        Invocation::K3sDetect => k3s::detect(arguments),
        Invocation::K3sSetMode => match k3s::SetMode::try_parse_from(words) {
            Ok(command) => command.run(arguments),
            // The script ends with status 1 after bad usage.
            Err(message) => print_usage(&message, 1),
        },
        _ => match Cli::try_parse_from(words) {
            Ok(cli) => {
                status_of_error = cli.command.status_of_error();
                subcommand(cli.command, arguments)
            }
            Err(message) => print_usage(&message, 2),
        },
    };
    outcome.unwrap_or_else(|error| {
        os::say(&error);
        error.status(status_of_error)
    })
}

fn subcommand(command: Command, arguments: &[&CStr]) -> Result<u8, Error> {
    if !matches!(command, Command::Detect | Command::Explain { .. }) {
        refuse_set_uid()?;
    }
    // `exec` passes the caller's signal state on.
    if !matches!(command, Command::Exec(_)) {
        os::sys::restore_sigchld();
    }
    let settings = if command.is_about_a_capture() {
        Settings::from_variables(|_| None)?
    } else {
        Settings::from_environment(arguments)?
    };
    let locator = Locator::new(&settings.search);
    match command {
        Command::Detect => {
            let decision = Host::new(&settings, &locator).decide()?;
            print(&format!("{}\n", decision.backend))?;
        }
        Command::Explain { json } => explain::run(&settings, &locator, json)?,
        Command::Containers(command) => return command.run(&settings, &locator),
        Command::Doctor(command) => return command.run(&settings, &locator),
        Command::Trace(command) => return command.run(&settings, &locator),
        Command::Capture(command) => command.run(&settings, &locator)?,
        Command::Watch(command) => command.run(&settings, &locator)?,
        Command::Exec(command) => match command.run(&settings, &locator)? {},
        Command::Mounts(command) => command.run(&locator)?,
        Command::Runtime(command) => {
            let read = || on_one_generation(&LiveSource, &settings, &locator, Report::read);
            return command.run(&read);
        }
        Command::Forget => cache::clear(settings.state_dir.as_deref())?,
        Command::Install(command) => print(&command.run(&settings.search)?)?,
        Command::Uninstall(command) => print(&command.run(&settings.search)?)?,
        Command::Pin(command) => print(&command.run(&settings)?)?,
    }
    Ok(0)
}

/// A set-uid shim must not change files or run programs at the word of whoever calls it.
fn refuse_set_uid() -> Result<(), Error> {
    if getuid() == geteuid() && getgid() == getegid() { Ok(()) } else { Err(Error::SetUid) }
}

/// Prints help or a usage error, and returns the exit status.
fn print_usage(message: &clap::Error, status_of_error: u8) -> Result<u8, Error> {
    if !message.use_stderr() {
        return print(&message.to_string()).map(|()| 0);
    }
    _ = message.print();
    Ok(status_of_error)
}

/// Writes to stdout and flushes it, which nothing else would do without Rust's own `main`.
fn print(text: &str) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(Error::Output)
}

fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Error::Output(error.into()))?;
    print(&(json + "\n"))
}
