//! Running the real iptables, for what only it can tell.

use std::ffi::OsStr;
use std::process::Stdio;

use crate::exec::{Locator, Program};
use crate::model::{Backend, Family, Tool};

pub struct Answer {
    pub succeeded: bool,
    /// Its stdout, and then its stderr.
    pub said: Vec<u8>,
}

impl Answer {
    pub fn mentions(&self, text: &str) -> bool {
        self.said.windows(text.len()).any(|window| window == text.as_bytes())
    }
}

/// Runs the very binary that a call through the shim would reach.
pub fn ask(locator: &Locator, backend: Backend, family: Family, arguments: &[&OsStr]) -> Answer {
    let name = format!("{}tables", family.name());
    let tool = Tool::all().find(|tool| tool.to_string() == name).unwrap_or(Tool::IPTABLES);
    // A pipe, which `output` closes, since a bare root may have no /dev/null.
    let run = |program: Program| program.command().args(arguments).stdin(Stdio::piped()).output();
    let (succeeded, said) = match Program::find(locator, tool, backend).map(run) {
        Ok(Ok(output)) => (output.status.success(), [output.stdout, output.stderr].concat()),
        Ok(Err(error)) => (false, error.to_string().into()),
        Err(error) => (false, error.to_string().into()),
    };
    Answer { succeeded, said }
}
