//! What a check found, and its fix.

use std::fmt::Display;

use serde::Serialize;

use super::{Coverage, Fix, words};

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
    pub fix: Fix,
    /// What the check has walked, if it walks connections.
    #[serde(skip)]
    pub coverage: Option<Coverage>,
}

impl Finding {
    pub fn new(status: Status, summary: impl Into<String>) -> Self {
        Self { status, summary: words::one_line(&summary.into()), fix: Fix::new(), coverage: None }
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

    /// One finding for several problems, the worst first.
    pub fn merge(mut problems: Vec<Self>) -> Option<Self> {
        problems.sort_by_key(|problem| problem.status as u8);
        problems.into_iter().reduce(|first, next| {
            Self { summary: format!("{}; and {}", first.summary, next.summary), ..first }
                .with(next.fix)
        })
    }

    /// Appends to its fix. The methods below do the same for one step.
    pub fn with(self, fix: Fix) -> Self {
        Self { fix: self.fix.and(fix), ..self }
    }

    pub fn note(self, comment: impl Display) -> Self {
        self.with(Fix::new().note(comment))
    }

    pub fn note_if(self, applies: bool, comment: impl Display) -> Self {
        self.with(Fix::new().note_if(applies, comment))
    }

    pub fn run(self, commands: impl IntoIterator<Item = String>) -> Self {
        self.with(Fix::new().run(commands))
    }

    pub fn suggest(self, commands: impl IntoIterator<Item = String>) -> Self {
        self.with(Fix::new().suggest(commands))
    }

    pub fn run_if(self, is_safe: bool, commands: impl IntoIterator<Item = String>) -> Self {
        self.with(Fix::new().run_if(is_safe, commands))
    }
}
