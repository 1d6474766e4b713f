//! Workflow commands, which GitHub Actions shows as annotations.

use cudalock_core::model::{CommandName, Level};

use super::human::safe;
use super::report::Report;
use crate::paths::relative_to_cwd;

/// Escapes the message of a command, as in `::error file=a.so,title=code::message`.
fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

/// Escapes the value of a property, which a colon or a comma would end.
fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}

pub fn render(report: &Report, name: CommandName) -> String {
    let mut page = String::new();
    for finding in report.findings {
        let command = match finding.level() {
            Level::Error => "error",
            Level::Warning => "warning",
            _ => "notice",
        };
        let mut properties = format!("title={}", finding.code());
        if let Some(path) = finding.path() {
            let file = safe(relative_to_cwd(path).display());
            properties = format!("file={},{properties}", escape_property(&file));
        }
        page += &format!(
            "::{command} {properties}::{}\n",
            escape_data(&finding.text(name))
        );
    }
    if !report.verdict.is_empty() {
        page += &format!("{}\n", safe(&report.verdict));
    }
    page
}
