//! `runtime`: an engine whose configuration names a runtime wrapper that cannot run.

use crate::capture::engines::{self, WrapperState};
use crate::doctor::fixes::shell::quote;
use crate::doctor::{Finding, Node, Result};
use crate::model::text;

pub fn check(node: &Node) -> Result<Finding> {
    let mut working = Vec::new();
    let mut unknown = None;
    for (engine, state) in engines::wrappers(node.machine)? {
        match state {
            WrapperState::Works => working.push(engine),
            WrapperState::Unknown(cause) => unknown = Some(cause),
            WrapperState::Broken { path, cause, is_managed } => {
                let summary =
                    format!("{engine} names the wrapper {path}, which cannot run: {cause}");
                return Ok(with_fix(
                    Finding::fail(text::printable(summary.as_bytes())),
                    &engine,
                    is_managed,
                ));
            }
        }
    }
    Ok(match unknown {
        Some(cause) => Finding::unknown(cause),
        None if working.is_empty() => Finding::skip("no engine here names the runtime wrapper"),
        None => Finding::ok(format!("the runtime wrapper works for {}", working.join(", "))),
    })
}

fn with_fix(finding: Finding, engine: &str, is_managed: bool) -> Finding {
    if !is_managed {
        return finding.note(
            "Install the shim at that path again, or take it out of the engine's configuration.",
        );
    }
    finding
        .note("This makes the wrapper again, and needs no restart. `runtime disable` takes it out instead.")
        .run([format!("iptables-shim runtime enable {}", quote(engine.as_bytes()))])
}
