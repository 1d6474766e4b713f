//! `driver-too-old`: whether a driver has the functions that code imports from it.

use super::Subject;
use super::driver::{driver_not_judged, with_build_remedies};
use crate::model::driver_symbols::{introduced, release_needed};
use crate::model::text::{self, file_name};
use crate::model::{Code, Driver, Finding, Fleet, order};

/// Those of `symbols` that are functions of a later driver than `driver`, the newest first.
pub fn newer_than<'a>(driver: &Driver, symbols: &[&'a str]) -> Vec<&'a str> {
    let mut newer = symbols.to_vec();
    newer.retain(|symbol| introduced(symbol) > Some(driver.cuda()));
    order::sort_by(&mut newer, &|a, b| {
        introduced(b).cmp(&introduced(a)).then(a.cmp(b))
    });
    newer
}

/// A note for each of the first few `functions`, such as "`cuGreenCtxCreate` came with CUDA 12.4".
pub fn history(functions: &[&str]) -> Vec<String> {
    let mut notes = Vec::new();
    for function in functions {
        notes.extend(
            introduced(function).map(|first| format!("`{function}` came with CUDA {first}")),
        );
    }
    text::first_few(notes, 8)
}

/// `driver-too-old`, if the fleet's driver lacks a function among `imports`. Those must not be weak,
/// and names that are not the driver's are passed over.
pub fn driver_lacks_imports(subject: Subject, imports: &[&str], fleet: &Fleet) -> Option<Finding> {
    let driver = fleet.driver.as_ref()?;
    let lacking = newer_than(driver, imports);
    let (first, needed) = (lacking.first()?, release_needed(&lacking)?);
    if !driver.is_within_tables() {
        return Some(driver_not_judged(
            subject,
            driver,
            &format!("has `{first}`"),
        ));
    }
    let importer = match subject {
        Subject::Build => "the code".to_owned(),
        Subject::File(path) => file_name(path),
    };
    let message = format!("driver {driver} lacks `{first}`, which {importer} imports");
    let finding = Finding::error(Code::DriverTooOld, message).with_notes(history(&lacking));
    let newer_driver = Driver::oldest_for(needed);
    let finding = match subject {
        Subject::Build => with_build_remedies(finding, driver, fleet, &newer_driver),
        Subject::File(path) => finding
            .about(path)
            .note(format!("that driver is for CUDA {}", driver.cuda()))
            .help(format!("run on {newer_driver}")),
    };
    Some(finding.help(
        "or look the function up with `cuGetProcAddress`, and do without it where it is absent",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{fleet, labels};

    #[test]
    fn a_function_needs_the_driver_of_its_own_minor_release() {
        for (driver, function, expected) in [
            ("535.54", "cuGreenCtxCreate", vec!["error[driver-too-old]"]),
            ("550.54", "cuGreenCtxCreate", vec![]),
            ("470.42", "cuInit", vec![]),
            ("470.42", "cuMyHelper", vec![]),
            ("no driver", "cuGreenCtxCreate", vec![]),
        ] {
            for subject in [Subject::Build, Subject::File("app".as_ref())] {
                let found = driver_lacks_imports(subject, &[function], &fleet(driver, &[]));
                assert_eq!(labels(found), expected, "{driver} {function}");
            }
        }
    }
}
