//! Printing the kernels of `inspect --kernels`, as text and as JSON.
//!
//! Those of a large library take hundreds of megabytes, so they are printed piece by piece, and are
//! never part of a [`Report`].

use std::fmt::Write;

use serde_json::{Value, json};

use super::kernels::{Kernel, KernelListing, Target, TargetCode};
use crate::output::human::{BOLD, safe};
use crate::output::{Output, Report, json};

/// How many kernels are printed at a time.
const BATCH: usize = 256;

pub fn print_text(listing: &KernelListing, output: &Output) {
    for (target, code) in listing {
        let TargetCode {
            kernels,
            stored_bytes,
            unpacked_bytes,
        } = code;
        let unpacked =
            (unpacked_bytes != stored_bytes).then(|| format!(" ({unpacked_bytes} unpacked)"));
        let contents = match (target, kernels.len()) {
            (Target::Sass(_), 1) => "1 kernel".to_owned(),
            (Target::Sass(_), count) => format!("{count} kernels"),
            _ => "not machine code, so with no registers yet".to_owned(),
        };
        output.print(&format!(
            "\n  {BOLD}{target}{BOLD:#}: {stored_bytes} bytes{}, {contents}\n",
            unpacked.unwrap_or_default()
        ));
        if !kernels.is_empty() {
            output.print(&format!(
                "  {BOLD}registers   shared    stack      code  kernel{BOLD:#}\n"
            ));
        }
        for batch in kernels.chunks(BATCH) {
            output.print(&String::from_iter(batch.iter().map(text_line)));
        }
    }
}

fn text_line(
    Kernel {
        name, resources, ..
    }: &Kernel,
) -> String {
    let stack = resources
        .stack
        .map_or("unknown".to_owned(), |bytes| bytes.to_string());
    format!(
        "  {:>9} {:>8} {stack:>8} {:>9}  {}\n",
        resources.registers,
        resources.shared,
        resources.code,
        safe(&name.readable)
    )
}

/// Adds a listing's fields to a file's JSON. [`print_json`] fills in `kernels`.
pub fn add_fields(file: &mut Value, listing: &KernelListing) {
    let size = |(target, code): (&Target, &TargetCode)| json!({"target": target.to_string(), "bytes": code.stored_bytes, "unpacked": code.unpacked_bytes});
    file["sizes"] = listing.iter().map(size).collect();
    file["kernels"] = json!([]);
}

/// Prints a report that has one file for each of `listings`.
pub fn print_json<'a>(
    report: &Report,
    listings: impl Iterator<Item = &'a KernelListing>,
    output: &Output,
) {
    // No string can hold this, as its quotes would be escaped there.
    const PLACE: &str = r#""kernels": ["#;
    let document = json::render(report, output.name);
    let mut pieces = document.split_inclusive(PLACE);
    for (listing, before) in listings.zip(&mut pieces) {
        output.print(before);
        let mut separator = "";
        for (target, code) in listing {
            for batch in code.kernels.chunks(BATCH) {
                let mut text = String::new();
                for kernel in batch {
                    let _ = write!(text, "{separator}\n        {}", json_line(*target, kernel));
                    separator = ",";
                }
                output.print(&text);
            }
        }
    }
    pieces.for_each(|rest| output.print(rest));
}

fn json_line(
    target: Target,
    Kernel {
        name,
        module,
        resources,
    }: &Kernel,
) -> String {
    let [symbol, name] =
        [&name.symbol, &name.readable].map(|text| json::to_escaped_string(&json!(text)));
    format!(
        r#"{{"symbol": {}, "name": {}, "target": "{target}", "module": {module}, "registers": {}, "shared": {}, "stack": {}, "code": {}}}"#,
        symbol.trim_end(),
        name.trim_end(),
        resources.registers,
        resources.shared,
        json!(resources.stack),
        resources.code
    )
}
