//! `containers`' arguments and output.

use clap::Args;
use serde::Serialize;

use super::capture::Subject;
use super::format::{Format, gauge, label_value};
use super::{Error, print, print_json};
use crate::containers::{Report, Row, Status};
use crate::exec::Locator;
use crate::model::Backend;
use crate::os;
use crate::proxy::Settings;

#[derive(Args)]
pub struct Containers {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    pub subject: Subject,
}

#[derive(Serialize)]
struct Json<'a> {
    backend: Backend,
    hidden_processes: usize,
    containers: &'a [Row],
}

impl Containers {
    pub fn run(&self, settings: &Settings, locator: &Locator) -> Result<u8, Error> {
        let mut report = self.subject.ask(settings, locator, Report::read)??;
        if let Some(caution) = self.subject.caution() {
            for remedy in report.rows.iter_mut().filter_map(|row| row.remedy.as_mut()) {
                *remedy += &format!(" ({caution})");
            }
        }
        match if self.json { Format::Json } else { self.format } {
            Format::Text => print(&text(&report))?,
            Format::Prometheus => print(&prometheus(&report))?,
            Format::Json => print_json(&Json {
                backend: report.backend,
                hidden_processes: report.hidden_processes,
                containers: &report.rows,
            })?,
        }
        let fails = report.with_status(Status::Fail).next().is_some();
        let Some(gap) = report.gap() else { return Ok(fails.into()) };
        os::say(&format!("the list may be incomplete: {gap}"));
        Ok(if fails { 1 } else { 2 })
    }
}

fn text(report: &Report) -> String {
    let mut lines = Vec::new();
    if report.rows.is_empty() {
        lines.push("no running container was found with both NET_ADMIN and iptables".into());
    } else {
        lines.extend(table(&report.rows));
        lines.push(String::new());
    }
    for row in report.rows.iter().filter(|row| row.status != Status::Ok) {
        lines.push(format!("{:7} {}: {}", row.status.name(), row.title(), row.cause));
        lines.extend(row.remedy.iter().map(|remedy| format!("          {remedy}")));
    }
    lines.push(format!("the host uses {}", report.backend));
    lines.join("\n") + "\n"
}

fn table(rows: &[Row]) -> Vec<String> {
    const HEADINGS: [&str; 7] = ["STATUS", "PID", "NAME", "NETWORK", "IPTABLES", "AGREES", "IMAGE"];
    let cell = |text: Option<&str>| text.unwrap_or("-").to_owned();
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(|row| {
        [
            row.status.name().into(),
            row.pid.to_string(),
            row.full_name(),
            cell(row.network),
            match row.backend {
                _ if !row.has_shim => cell(row.iptables.as_deref()),
                Some(backend) => format!("shim -> {backend}"),
                None => "shim".into(),
            },
            cell(row.agrees),
            cell(row.image.as_deref()),
        ]
    }));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    // One long name must not push every other row off the screen.
    let widths: [usize; 7] = std::array::from_fn(|column| width(column).unwrap_or(0).min(72));
    let join = |line: &[String; 7]| {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned()
    };
    lines.iter().map(join).collect()
}

fn prometheus(report: &Report) -> String {
    let name = "iptables_shim_containers";
    let mut text = gauge(name, "The running containers that may write rules, by status.");
    for status in Status::ALL {
        let count = report.with_status(status).count();
        text += &format!("{name}{{status=\"{}\"}} {count}\n", status.name());
    }
    let name = "iptables_shim_hidden_processes";
    text += &gauge(
        name,
        "The processes that could not be inspected. Containers may be missing if any.",
    );
    text += &format!("{name} {}\n", report.hidden_processes);
    // A scrape has labels of its own named pod, namespace and container.
    let name = "iptables_shim_container_info";
    text += &gauge(name, "One such container.");
    for row in &report.rows {
        text += &format!(
            "{name}{{name=\"{}\",image=\"{}\",pid=\"{}\",status=\"{}\"}} 1\n",
            label_value(&row.full_name()),
            label_value(row.image.as_deref().unwrap_or_default()),
            row.pid,
            row.status.name(),
        );
    }
    text
}
