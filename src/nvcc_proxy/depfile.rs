//! The list of headers that nvcc writes for `-MD` and `-MMD`, byte for byte.

use super::call::Call;

/// `inputs` are the source and its headers, each with whether it is a system header. `None` if one has a
/// name that nvcc would spell in a way of its own.
pub fn write(call: &Call, inputs: &[(String, bool)]) -> Option<String> {
    let is_odd =
        |c: char| c == '\\' || c == '"' || c == char::REPLACEMENT_CHARACTER || c.is_control();
    if inputs.iter().any(|(path, _)| path.contains(is_odd)) {
        return None;
    }
    let lists_system_headers = !call.all.has(&["-MMD"]);
    let listed = inputs
        .iter()
        .filter(|(_, is_system)| lists_system_headers || !is_system);
    let paths: Vec<String> = listed.map(|(path, _)| path.replace(' ', "\\ ")).collect();
    let target = call.all.value("-MT").or(call.output())?;
    let mut text = format!("{target} : {}\n", paths.join(" \\\n    "));
    if call.all.has(&["-MP"]) {
        for header in paths.iter().skip(1) {
            text += &format!("\n{header}:\n");
        }
    }
    Some(text)
}
