//! The management commands, which run under any name that is not an iptables name.

mod explain;

use std::ffi::{CStr, OsStr};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use clap::{Parser, Subcommand};

use crate::decide::Detail;
use crate::error::{self, Error};
use crate::host::Host;
use crate::locate::Locator;
use crate::memory::Memory;
use crate::settings::Settings;
use crate::text;

const AFTER_HELP: &str = "\
Called as iptables, ip6tables or one of their -save and -restore names, the shim
picks the host's backend and becomes the real program.

Environment:
  IPTABLES_MODE            legacy, nft or auto (the default)
  IPTABLES_SHIM_HOST_ROOT  Where the host's root is mounted
  IPTABLES_SHIM_BIN_DIR    The only folder to search for the real binaries
  IPTABLES_SHIM_STATE_DIR  The memory's folder (default /run/iptables-shim)
  IPTABLES_SHIM_DEBUG      1 prints each call's backend, reason and binary";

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
    /// Clear the memory of earlier answers, for every network namespace
    Forget,
}

pub(crate) fn run(arguments: &[&CStr]) -> Result<u8, Error> {
    let cli = match Cli::try_parse_from(os_strings(arguments)) {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() => {
            _ = usage.print();
            return Ok(2);
        }
        Err(help) => return print(&help.to_string()).map(|()| 0),
    };
    let settings = Settings::from_environment()?;
    let locator = Locator::new(&settings);
    match cli.command {
        Command::Detect => {
            let decision = Host::new(&settings, &locator).decide(Detail::Backend)?;
            print(&format!("{}\n", decision.backend))?;
        }
        Command::Explain { json } => explain::run(&settings, &locator, json)?,
        Command::Forget => Memory::new(&settings.state_dir).forget().map_err(|errno| {
            let folder = text::path(&settings.state_dir);
            Error::Command(format!("cannot clear {folder}: {}", error::describe(errno)))
        })?,
    }
    Ok(0)
}

fn os_strings<'a>(arguments: &[&'a CStr]) -> impl Iterator<Item = &'a OsStr> {
    arguments.iter().map(|argument| OsStr::from_bytes(argument.to_bytes()))
}

/// Writes to stdout and flushes it, which nothing else would do without Rust's own `main`.
fn print(text: &str) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| Error::Command(format!("cannot write the output: {error}")))
}

fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    let json =
        serde_json::to_string_pretty(value).map_err(|error| Error::Command(error.to_string()))?;
    print(&(json + "\n"))
}
