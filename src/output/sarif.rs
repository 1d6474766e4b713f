//! Rendering a report as SARIF 2.1.0, the format that code-scanning services read.

use std::collections::BTreeMap;
use std::path::Path;

use cudalock_core::model::{CommandName, Finding, Level};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::report::{Report, Status};
use crate::manual;
use crate::paths::relative_to_cwd;

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A relative reference for a file below the working folder, and otherwise a `file:` URI.
fn uri(path: &Path) -> String {
    let path = relative_to_cwd(path);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    let encoded = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED_IN_PATHS);
    format!("{scheme}{encoded}")
}

/// A finding's text without its `level[code]: ` label. Braces and brackets are escaped, because
/// SARIF reads them as placeholders and links.
fn message(finding: &Finding, name: CommandName) -> String {
    let shown = finding.text(name);
    let text = shown
        .split_once(": ")
        .map_or(shown.as_str(), |(_, rest)| rest);
    let text = text.replace('{', "{{").replace('}', "}}");
    text.replace('[', r"\[").replace(']', r"\]")
}

/// What tells code scanning that a result is one that it has seen before. GitHub would otherwise hash the
/// first line of the file, which is the same for all findings about it, and is often not in the repository.
fn fingerprint(finding: &Finding, uri: &str) -> String {
    // Paths in the message may start with the runner's own folder.
    let working_folder = std::env::current_dir().unwrap_or_default().join("");
    let message = finding
        .message()
        .replace(&*working_folder.to_string_lossy(), "");
    let hash = Sha256::digest([finding.code(), uri, &message].join("\n"));
    hash[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn result(finding: &Finding, rule_index: usize, name: CommandName) -> Value {
    // Code scanning drops a result that has no location, and needs a region although a binary has no lines.
    let uri = uri(finding.path().unwrap_or(Path::new("Cargo.toml")));
    let region = json!({"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1});
    json!({
        "ruleId": finding.code(),
        "ruleIndex": rule_index,
        "level": finding.level().to_string(),
        "message": {"text": message(finding, name)},
        "partialFingerprints": {"primaryLocationLineHash": fingerprint(finding, &uri)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    })
}

/// `level` is the highest that the code has in this report.
fn rule(code: &str, level: Level) -> Value {
    let Some(page) = manual::page(code) else {
        return json!({"id": code});
    };
    let severity = match level {
        Level::Note => "recommendation".to_owned(),
        level => level.to_string(),
    };
    json!({
        "id": code,
        "name": code,
        "shortDescription": {"text": page.summary()},
        "fullDescription": {"text": page.summary_and_cause()},
        "defaultConfiguration": {"level": level.to_string()},
        "help": {"text": manual::plain(page.text), "markdown": page.text},
        "properties": {"tags": ["cuda"], "problem.severity": severity},
    })
}

pub fn document(report: &Report, name: CommandName) -> Value {
    let mut levels = BTreeMap::new();
    for finding in report.findings {
        let level = levels.entry(finding.code()).or_insert(Level::Note);
        *level = finding.level().max(*level);
    }
    let results = report
        .findings
        .iter()
        .map(|finding| result(finding, levels.range(..finding.code()).count(), name));
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "cudalock",
                "version": env!("CARGO_PKG_VERSION"),
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(levels.iter().map(|(code, level)| rule(code, *level))),
            }},
            "invocations": [{
                "executionSuccessful": report.status != Status::CouldNotCheck,
                "exitCode": report.status as u8,
            }],
            "results": Vec::from_iter(results),
        }],
    })
}
