//! The compilers' messages: which the user is shown, and where, and `register-spill`, from what ptxas
//! prints under `--warn-on-spills`.

use std::collections::BTreeSet;
use std::path::Path;

use crate::formats::diagnostics;
use crate::model::{Code, Finding, text};

/// The diagnostics in `messages` that are not yet among those `seen`. Every pass over a source, and
/// every source that includes a header, repeats the same ones. Reports on the work go to `log` instead.
pub fn once_each(messages: &str, seen: &mut BTreeSet<String>, log: &dyn Fn(&str)) -> String {
    let mut shown = String::new();
    for diagnostic in diagnostics::split(messages) {
        if diagnostics::is_report(diagnostic) {
            diagnostic.trim_end().lines().for_each(log);
        } else if seen.insert(diagnostic.trim_end().to_owned()) {
            shown += diagnostic;
        }
    }
    shown
}

pub fn compiler_warning(source: &Path, messages: &str) -> Option<Finding> {
    // cl.exe always prints the name of the file, which is not worth reporting. Other output that is
    // not a warning, such as that of `#pragma message`, becomes a remark.
    let is_file_name = |line: &str| !line.trim().contains(' ');
    if messages.lines().all(is_file_name) {
        return None;
    }
    let finding = if messages.to_lowercase().contains("warning") {
        Finding::warning(
            Code::CompilerWarning,
            format!("nvcc warns about {}", source.display()),
        )
    } else {
        Finding::remark(
            Code::CompilerWarning,
            format!("nvcc says of {}", source.display()),
        )
    };
    Some(finding.about(source).quoting(messages))
}

/// The function and the bytes of stores and loads in a line such as
///
/// `ptxas warning : Registers are spilled to local memory in function 'k', 536 bytes spill stores, 564 bytes spill loads`
fn parse(line: &str) -> Option<(&str, (u32, u32))> {
    let (_, rest) = line.split_once(": Registers are spilled to local memory in function '")?;
    let (function, rest) = rest.split_once("', ")?;
    let (stores, loads) = rest.split_once(", ")?;
    Some((
        function,
        (text::leading_number(stores)?, text::leading_number(loads)?),
    ))
}

/// Takes the spills out of the compiler's messages about `source`, and returns the rest too.
pub fn register_spills(source: &Path, messages: &str) -> (Option<Finding>, String) {
    let (mut spills, mut rest) = (Vec::<(&str, (u32, u32))>::new(), String::new());
    for line in messages.split_inclusive('\n') {
        let Some((function, bytes)) = parse(line) else {
            rest += line;
            continue;
        };
        // ptxas runs for each target, and does not say for which.
        match spills.iter_mut().find(|(known, _)| *known == function) {
            Some((_, most)) => *most = bytes.max(*most),
            None => spills.push((function, bytes)),
        }
    }
    if spills.is_empty() {
        return (None, rest);
    }
    let notes = spills.iter().map(|(function, (stores, loads))| {
        format!("`{function}` has up to {stores} bytes of spill stores and {loads} of spill loads")
    });
    let message = format!(
        "{} spills registers to local memory, which is slow",
        source.display()
    );
    let finding = Finding::warning(Code::RegisterSpill, message)
        .about(source)
        .with_notes(text::first_few(notes, 10))
        .help("keep fewer values live, or allow more registers in `__launch_bounds__` or `-maxrregcount`")
        .help("`cudalock inspect --kernels` on the program shows the registers and stack for each target");
    (Some(finding), rest)
}
