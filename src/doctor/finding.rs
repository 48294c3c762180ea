//! What a check found, and its fix.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fail,
    Warn,
    Unknown,
    Ok,
    Skip,
}

impl Status {
    /// Worst first.
    pub const ALL: [Self; 5] = [Self::Fail, Self::Warn, Self::Unknown, Self::Ok, Self::Skip];

    pub fn name(self) -> &'static str {
        ["fail", "warn", "unknown", "ok", "skip"][self as usize]
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Status,
    pub summary: String,
    /// A POSIX shell script. Steps that no command can take are comments.
    pub fix: String,
}

impl Finding {
    pub fn new(status: Status, summary: impl Into<String>) -> Self {
        Self { status, summary: summary.into(), fix: String::new() }
    }

    pub fn ok(summary: impl Into<String>) -> Self {
        Self::new(Status::Ok, summary)
    }

    pub fn skip(summary: impl Into<String>) -> Self {
        Self::new(Status::Skip, summary)
    }

    pub fn warn(summary: impl Into<String>) -> Self {
        Self::new(Status::Warn, summary)
    }

    pub fn fail(summary: impl Into<String>) -> Self {
        Self::new(Status::Fail, summary)
    }

    /// A failure if `is_failure`, and otherwise a warning.
    pub fn problem(is_failure: bool, summary: impl Into<String>) -> Self {
        Self::new(if is_failure { Status::Fail } else { Status::Warn }, summary)
    }

    pub fn unknown(cause: impl Display) -> Self {
        Self::new(Status::Unknown, format!("could not probe: {cause}"))
    }

    pub fn note(self, comment: impl Display) -> Self {
        self.run([format!("# {comment}")])
    }

    pub fn note_if(self, applies: bool, comment: impl Display) -> Self {
        if applies { self.note(comment) } else { self }
    }

    pub fn run(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        self.fix.extend(commands.into_iter().map(|command| command + "\n"));
        self
    }

    /// Commands that need the operator's judgement, as comments.
    pub fn suggest(self, commands: impl IntoIterator<Item = String>) -> Self {
        self.run(commands.into_iter().map(|command| format!("#   {command}")))
    }

    /// Commands that run if they are known to be safe, and are only suggested otherwise.
    pub fn run_if(self, is_safe: bool, commands: impl IntoIterator<Item = String>) -> Self {
        if is_safe { self.run(commands) } else { self.suggest(commands) }
    }

    /// Commands that delete rules. Each runs only if `backup` and those before it have succeeded.
    pub fn run_after(self, backup: String, deletions: Vec<String>) -> Self {
        let script = format!("{backup} &&\n  {}", deletions.join(" &&\n  "));
        self.run((!deletions.is_empty()).then_some(script))
    }
}
