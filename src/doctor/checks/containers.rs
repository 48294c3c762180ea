//! `containers`: running containers whose iptables is at odds with the host's.

use crate::containers::{self, Row, Status as Agreement};
use crate::doctor::{Finding, Node, Result, Status, words};

/// The fix has a remedy for this many containers.
const MOST_REMEDIES: usize = 4;

pub fn check(node: &Node) -> Result<Finding> {
    let report = match node.containers() {
        Ok(report) => report,
        Err(containers::Error::Confined) => {
            return Ok(Finding::skip("the host's containers are not visible from this one"));
        }
        Err(containers::Error::Read(error)) => return Err(error.clone().into()),
    };
    let disagreeing = Vec::from_iter(report.disagreeing());
    if let [worst, others @ ..] = &disagreeing[..] {
        let mut summary = format!("{}: {}", worst.title(), worst.cause);
        if !others.is_empty() {
            summary += &format!("; also at odds with the host: {}", titles(others.iter().copied()));
        }
        let finding = Finding::problem(worst.status == Agreement::Fail, summary);
        return Ok(
            with_remedies(finding, &disagreeing).note("`iptables-shim containers` lists them all.")
        );
    }
    if let Some(gap) = report.gap() {
        return Ok(Finding::unknown(gap));
    }
    if report.with_status(Agreement::Unknown).next().is_some() {
        let unknown = titles(report.with_status(Agreement::Unknown));
        return Ok(Finding::new(Status::Unknown, format!("cannot tell the backend of {unknown}"))
            .note("`iptables-shim containers` says why."));
    }
    Ok(Finding::ok(match report.rows.len() {
        0 => "no running container has both NET_ADMIN and iptables".into(),
        count => format!("every container that may write rules agrees with the host ({count})"),
    }))
}

pub fn titles<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    words::some_of(rows.map(Row::title))
}

pub fn with_remedies(finding: Finding, rows: &[&Row]) -> Finding {
    let remedies = rows.iter().filter_map(|row| Some((row.title(), row.remedy.as_ref()?)));
    let add = |finding: Finding, (title, remedy)| finding.note(format!("{title}: {remedy}"));
    remedies.take(MOST_REMEDIES).fold(finding, add)
}
