//! Warnings for the places where a build cannot do all that nvcc's flags ask for.

use std::path::Path;

use crate::model::{Arch, Code, Finding, Level, Release, Setting, text};

/// nvcc would refuse `arch=<from>,code=<real>`. `origin` names the settings that ask for it.
pub fn virtual_arch_replaced(
    nvcc: Release,
    real: Arch,
    from: Arch,
    origin: Option<String>,
) -> Finding {
    let (code, own) = (real.sm(), real.compute());
    let message = format!(
        "nvcc {nvcc} cannot make {code} from {}, so it is made from {own}",
        from.compute()
    );
    Finding::warning(Code::UnsupportedArch, message)
        .with_notes(origin.map(|origin| format!("it comes from {origin}")))
        .help(format!("write `-gencode=arch={own},code={code}`"))
}

/// `sources` compile for `-arch=sm_90a` only without the plain PTX that nvcc adds to it. `suffixed`
/// is the target that was named.
pub fn plain_ptx_left_out(sources: &[&Path], suffixed: Arch) -> Finding {
    let plain = Arch::from(suffixed.capability).compute();
    let (own, code) = (suffixed.compute(), suffixed.sm());
    let names = text::first_few(sources.iter().map(|source| source.display()), 3);
    let message = format!(
        "the plain {plain} PTX that nvcc adds to {suffixed} is left out of {}, which cannot be compiled for it",
        names.join(", ")
    );
    Finding::warning(Code::UnsupportedArch, message)
        .about(sources[0])
        .note("without that PTX, the code does not run on GPUs of later generations")
        .help(format!(
            "say so with `.file_for({:?}, \"{suffixed}\")`, or write `-gencode=arch={own},code=[{code},{own}]` in place of `-arch`",
            sources[0]
        ))
}

/// `flag` is in `CXXFLAGS`, and would lay out types on the host in another way than on the device.
pub fn layout_flag_left_out(flag: &str) -> Finding {
    let message =
        format!("`{flag}` in `CXXFLAGS` is not passed on, since device code would not follow it");
    Finding::warning(Code::InvalidSetting, message)
        .note("C++ that is compiled with it may disagree with these sources about a type that both use")
        .help("take it out of `CXXFLAGS`, and say it in the source for the types that need it")
}

/// A library that `-l` names in `setting` was not found. This is no error, since the script may link
/// it by other means, and a call into it from the objects is judged by itself.
pub fn library_in_flags_not_found(not_found: Finding, setting: &Setting) -> Finding {
    not_found.at_level(Level::Warning).note(format!(
        "it comes from {setting}, and the build goes on without it"
    ))
}
