//! The script that a finding prints.

use std::fmt::Display;

use serde::Serialize;

use crate::doctor::words::one_line;

/// A POSIX shell script. Steps that no command can take are comments.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Fix(String);

impl Fix {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.lines()
    }

    /// A comment. It stays one line, whatever names it quotes.
    pub fn note(self, comment: impl Display) -> Self {
        self.run([format!("# {}", one_line(&comment.to_string()))])
    }

    pub fn note_if(self, applies: bool, comment: impl Display) -> Self {
        if applies { self.note(comment) } else { self }
    }

    /// Any name in a command must have passed through `shell::quote`.
    pub fn run(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        self.0.extend(commands.into_iter().map(|command| command + "\n"));
        self
    }

    /// Commands that need the operator's judgement, as comments.
    pub fn suggest(self, commands: impl IntoIterator<Item = String>) -> Self {
        let commands = Vec::from_iter(commands);
        let lines = commands.iter().flat_map(|command| command.lines());
        lines.fold(self, |fix, line| fix.note(format!("  {line}")))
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

    /// The same script, with its commands only suggested.
    pub fn suggested(self) -> Self {
        self.lines().fold(Self::new(), |fix, line| fix.run_if(line.starts_with('#'), [line.into()]))
    }

    /// This script, and then `next`.
    pub fn and(self, next: Self) -> Self {
        Self(self.0 + &next.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_gets_out_of_a_comment() {
        let text = "a\necho b\r\x1b[2J";
        let fix = Fix::new().note(text).suggest([text.into()]);
        let wanted = [r"# a\necho b\r\u{1b}[2J", "#   a", r"#   echo b\r\u{1b}[2J"];
        assert_eq!(Vec::from_iter(fix.lines()), wanted);
    }
}
