//! Whether a Cargo has been told to stay off the network. A build script asks that of its parent, and `run`
//! of its command.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::text;

/// How a Cargo is started.
pub struct CargoCall<'a> {
    pub arguments: Vec<&'a str>,
    pub folder: &'a Path,
    /// The value of `CARGO_NET_OFFLINE`.
    pub variable: Option<&'a OsStr>,
    /// The value of `CARGO_HOME`.
    pub home: Option<&'a OsStr>,
}

impl CargoCall<'_> {
    /// The option, variable or file that keeps it offline.
    pub fn offline_setting(&self) -> Option<String> {
        // What follows `--` is for the program that Cargo runs.
        for &argument in self.arguments.iter().take_while(|word| **word != "--") {
            let config = argument.trim_start_matches("--config=");
            if matches!(argument, "--offline" | "--frozen") || value_in(config) == Some(true) {
                return Some(format!("`{argument}`"));
            }
        }
        if let Some(value) = self.variable {
            return (value == "true").then(|| "`CARGO_NET_OFFLINE=true`".to_owned());
        }
        let usual_home = || Some(std::env::home_dir()?.join(".cargo"));
        let home = self.home.map(PathBuf::from).or_else(usual_home);
        let above = self.folder.ancestors().map(|folder| folder.join(".cargo"));
        for folder in above.chain(home) {
            for file in ["config", "config.toml"].map(|name| folder.join(name)) {
                if let Some(is_offline) = value_in_file(&file) {
                    return is_offline.then(|| format!("`net.offline` in {}", file.display()));
                }
            }
        }
        None
    }
}

fn value_in_file(path: &Path) -> Option<bool> {
    value_in(&fs::read_to_string(path).ok()?)
}

/// The value of `net.offline` in some TOML. A parser for all of TOML would cost every user's build more.
fn value_in(toml: &str) -> Option<bool> {
    let mut table = String::new();
    for line in toml.lines().filter_map(|line| line.split('#').next()) {
        let line = line.replace([' ', '\t', '"', '\'', '\u{feff}'], "");
        if line.starts_with('[') {
            table = format!("{}.", line.trim_matches(['[', ']']));
            continue;
        }
        let (table, entries) = match line.split_once("={") {
            Some((key, inline)) => (format!("{table}{key}."), inline.trim_end_matches('}')),
            None => (table.clone(), line.as_str()),
        };
        for entry in text::items(entries) {
            if let Some(value) = format!("{table}{entry}").strip_prefix("net.offline=") {
                return Some(value == "true");
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_found_in_each_of_its_spellings_and_in_no_other_table() {
        for (toml, expected) in [
            (
                "[net]\r\nretry = 2\r\noffline = true # here\r\n",
                Some(true),
            ),
            ("net.offline=true", Some(true)),
            ("net = { retry = 2, \"offline\" = true }", Some(true)),
            ("[ net ]\noffline = false", Some(false)),
            ("[net]\n# offline = true\n[env]\noffline = true", None),
        ] {
            assert_eq!(value_in(toml), expected, "{toml}");
        }
    }
}
