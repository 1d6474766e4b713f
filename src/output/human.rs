//! Rendering a report as coloured text for people.

use anstyle::{AnsiColor, Style};
pub use cudalock_core::model::text::safe;
use cudalock_core::model::{CommandName, Finding, Level};

use super::report::{Report, Status};

pub const BOLD: Style = Style::new().bold();
const RED: Style = AnsiColor::Red.on_default().bold();

/// A finding's usual text, with its first line in colour.
pub fn render_finding(finding: &Finding, name: CommandName) -> String {
    let colour = match finding.level() {
        Level::Error => RED,
        Level::Warning => AnsiColor::Yellow.on_default().bold(),
        _ => AnsiColor::Cyan.on_default().bold(),
    };
    let plain = finding.text(name);
    let (head, details) = plain.split_at(plain.find('\n').unwrap_or(plain.len()));
    let (label, message) = head.split_at(head.find(':').unwrap_or(0));
    format!("{colour}{label}{colour:#}{BOLD}{message}{BOLD:#}{details}")
}

pub fn render(report: &Report, name: CommandName) -> String {
    let mut page = report.text.clone();
    for finding in report.findings {
        page += &format!("{}\n\n", render_finding(finding, name));
    }
    if !report.verdict.is_empty() {
        let colour = match report.status {
            Status::Passed => AnsiColor::Green.on_default().bold(),
            Status::Failed | Status::CouldNotCheck => RED,
        };
        page += &format!("{colour}{}{colour:#}\n", safe(&report.verdict));
    }
    page
}
