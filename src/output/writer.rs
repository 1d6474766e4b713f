//! Writing a report to standard output in the chosen format, and errors to standard error.

use std::cell::Cell;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use cudalock_core::model::{CommandName, Finding};
use serde_json::Value;

use super::report::{Report, Status};
use super::{github, human, json, sarif};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Human,
    /// One JSON document
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

/// Writes to standard output, and remembers whether a write failed.
pub struct Output {
    pub format: Format,
    /// What remedies call this command.
    pub name: CommandName,
    is_on_standard_error: bool,
    write_failed: Cell<bool>,
}

impl Output {
    pub fn new(format: Format, name: CommandName) -> Self {
        Self {
            format,
            name,
            is_on_standard_error: false,
            write_failed: Cell::new(false),
        }
    }

    /// For a subcommand whose standard output belongs to another program.
    pub fn on_standard_error(&self) -> Self {
        Self {
            is_on_standard_error: true,
            ..Self::new(self.format, self.name)
        }
    }

    /// Writes `text`. Colours are removed unless the output is a terminal and `NO_COLOR` is unset.
    pub fn print(&self, text: &str) {
        if self.is_on_standard_error {
            return print_to_standard_error(text);
        }
        let mut stdout = anstream::stdout().lock();
        match stdout
            .write_all(text.as_bytes())
            .and_then(|()| stdout.flush())
        {
            // A broken pipe is not an error: a reader such as `head` closes it once it has enough.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                print_to_standard_error(&format!("error: cannot write the result: {error}\n"));
                self.write_failed.set(true);
            }
            _ => {}
        }
    }

    pub fn report(&self, report: Report) -> Status {
        self.print(&match self.format {
            Format::Human => human::render(&report, self.name),
            Format::Json => json::render(&report, self.name),
            Format::Sarif => json::to_escaped_string(&sarif::document(&report, self.name)),
            Format::Github => github::render(&report, self.name),
        });
        report.status
    }

    /// Prints findings to standard error, where people see them even if the report is redirected.
    pub fn print_errors(&self, reasons: &[Finding]) {
        for reason in reasons {
            print_to_standard_error(&(human::render_finding(reason, self.name) + "\n"));
        }
    }

    /// Reports why the subcommand could not do its work: on standard error, and also on standard
    /// output if the format is not the human one.
    pub fn could_not_check(&self, reasons: &[Finding]) -> Status {
        self.print_errors(reasons);
        if self.format != Format::Human {
            self.report(Report {
                status: Status::CouldNotCheck,
                findings: reasons,
                text: String::new(),
                verdict: String::new(),
                fields: Value::Null,
            });
        }
        Status::CouldNotCheck
    }

    /// The exit code for `status`, or "could not check" if the result could not be written.
    pub fn finish(self, status: Status) -> ExitCode {
        if self.write_failed.get() {
            return ExitCode::from(Status::CouldNotCheck as u8);
        }
        ExitCode::from(status as u8)
    }
}

/// Unlike `eprint!`, this does not panic if it fails. There is nowhere left to say so.
fn print_to_standard_error(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}
