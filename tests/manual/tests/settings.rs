//! Holds `docs/settings.md` and the code to the one list of variables.

use std::fs;
use std::path::{Path, PathBuf};

use cudalock_core::settings;
use cudalock_core::system::files;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn the_manual_lists_exactly_the_variables_and_their_types() {
    let page = fs::read_to_string(repository().join("docs/settings.md")).unwrap();
    let mut documented = Vec::new();
    for row in page.lines().filter(|line| line.starts_with("| `CUDALOCK_")) {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        documented.push((cells[1].trim_matches('`'), cells[2].to_owned()));
    }
    let listed: Vec<_> = settings::ALL
        .iter()
        .map(|variable| (variable.name, format!("{:?}", variable.kind)))
        .collect();
    assert_eq!(documented, listed);
}

#[test]
fn code_names_a_variable_only_by_its_constant() {
    let mut literals = Vec::new();
    for path in files::glob_all(&repository(), &["src/**/*.rs", "build-support/**/*.rs"]) {
        let source = fs::read_to_string(&path).unwrap();
        let before_tests = source.split("#[cfg(test)]").next().unwrap();
        for rest in before_tests.split("\"CUDALOCK_").skip(1) {
            let name = rest.split('"').next().unwrap();
            if !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_') {
                literals.push(format!("CUDALOCK_{name} in {}", path.display()));
            }
        }
    }
    assert!(literals.is_empty(), "{literals:#?}");
}
