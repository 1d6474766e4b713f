//! Whether Cargo has been told to stay off the network. It does not pass that on to build scripts.

use std::fs;
use std::path::{Path, PathBuf};

use crate::model::text;
use crate::system::{Env, process};

/// The option, variable or file that keeps this process's parent offline, if that is a Cargo. Only Linux
/// tells its arguments.
pub fn of_parent(env: &Env) -> Option<String> {
    let cargo = PathBuf::from(format!("/proc/{}", process::parent_id()));
    let arguments = fs::read(cargo.join("cmdline")).unwrap_or_default();
    let typed_in = fs::read_link(cargo.join("cwd")).unwrap_or_else(|_| env.cwd().to_owned());
    of_command(
        env,
        String::from_utf8_lossy(&arguments).split('\0'),
        &typed_in,
    )
}

/// The same for a Cargo that has `arguments`, and starts in the folder `typed_in`.
pub fn of_command<'a>(
    env: &Env,
    arguments: impl Iterator<Item = &'a str>,
    typed_in: &Path,
) -> Option<String> {
    // What follows `--` is for the program that Cargo runs.
    for argument in arguments.take_while(|word| *word != "--") {
        let config = argument.trim_start_matches("--config=");
        if matches!(argument, "--offline" | "--frozen") || value_in(config) == Some(true) {
            return Some(format!("`{argument}`"));
        }
    }
    if let Some(value) = env.untracked("CARGO_NET_OFFLINE") {
        return (value == "true").then(|| "`CARGO_NET_OFFLINE=true`".to_owned());
    }
    let cargo_home = env.untracked("CARGO_HOME").map(PathBuf::from);
    let usual_home = || Some(Path::new(env.untracked("HOME")?).join(".cargo"));
    for folder in typed_in
        .ancestors()
        .map(|folder| folder.join(".cargo"))
        .chain(cargo_home.or_else(usual_home))
    {
        for file in ["config", "config.toml"].map(|name| folder.join(name)) {
            if let Some(is_offline) = value_in_file(&file) {
                return is_offline.then(|| format!("`net.offline` in {}", file.display()));
            }
        }
    }
    None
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
