//! The Rust that embeds modules: constants, an item for each kernel, and checked launches for cudarc.
//!
//! The fixed parts are templates, which cost this crate's users no compile time.

use std::fmt::{Result, Write};

use cudalock_core::compile::{Kernel, OutputKind};
use cudalock_core::formats::kernel_names;
use cudalock_core::formats::stamp::HAS_FALLBACK;
use cudalock_core::model::{Arch, Capability, Suffix, order, text};

use crate::identifiers;

/// One source's module, as its Rust needs it.
pub struct Embedded<'a> {
    pub constant: String,
    /// The source, for documentation.
    pub label: String,
    /// Each file's path below `OUT_DIR`, with its target if anything was compiled. The lowest comes first.
    pub files: Vec<(String, Option<Arch>)>,
    pub kernels: &'a [Kernel],
}

/// The argument of an `include!` for a path below `OUT_DIR`.
fn in_out_dir(path: &str) -> String {
    format!("concat!(env!(\"OUT_DIR\"), {:?})", format!("/{path}"))
}

/// The type and the value of a constant that holds a file.
fn contents(kind: OutputKind, file: &str) -> (&'static str, String) {
    let path = in_out_dir(file);
    if kind == OutputKind::Ptx {
        return ("&str", format!("include_str!({path})"));
    }
    // The driver reads cubins and fatbins as structures, so the bytes must be aligned.
    let aligned = format!(
        "{{\n    #[repr(C, align(16))]\n    struct Aligned<T: ?Sized>(T);\n    \
         const BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!({path}));\n    &BYTES.0\n}}"
    );
    ("&[u8]", aligned)
}

/// `<name>.rs`
pub fn constants(rust: &mut String, kind: OutputKind, modules: &[Embedded]) -> Result {
    for module in modules {
        let doc = format!("The {} of `{}`.", kind.extension(), module.label);
        let (constant, (type_name, value)) = (&module.constant, contents(kind, &module.files[0].0));
        writeln!(rust, "#[doc = {doc:?}]\n#[allow(dead_code)]")?;
        writeln!(rust, "pub const {constant}: {type_name} = {value};")?;
    }
    Ok(())
}

/// A pattern for the capabilities of the GPUs that are given the PTX for `target`.
fn gpus_of(target: Arch) -> String {
    let own = target.capability.number();
    let runs = |gpu: &u32| target.ptx_runs_on(Capability::from_number(*gpu));
    let gpus = || (0..own + 10).filter(runs);
    match target.suffix {
        Suffix::None => text::join(gpus().filter(|&gpu| gpu <= own), " | ") + "..",
        _ => text::join(gpus(), " | "),
    }
}

/// `<name>/kernels.rs`
pub fn kernels(rust: &mut String, kind: OutputKind, modules: &[Embedded]) -> Result {
    for module in modules {
        let doc = format!("The kernels of `{}`.", module.label);
        writeln!(
            rust,
            "#[doc = {doc:?}]\n\
             #[allow(dead_code, non_snake_case, non_upper_case_globals, unreachable_patterns, clippy::all)]\n\
             pub mod {} {{\n\
             /// Ties these kernels to their module.\n\
             #[derive(Clone, Copy, Debug)]\n\
             pub enum Source {{}}\n\
             /// The compiled code.\n\
             pub const MODULE: super::Module<Source> = super::Module {{ pick, source: ::core::marker::PhantomData }};\n\
             fn pick(capability: u32) -> Option<super::Image> {{ match capability {{",
            identifiers::module(&module.constant)
        )?;
        for (file, target) in module.files.iter().rev() {
            let (variant, gpus) = match kind {
                OutputKind::Ptx => ("Ptx", target.map(gpus_of)),
                _ => ("Binary", None),
            };
            let (gpus, (_, mut value)) = (gpus.as_deref().unwrap_or("_"), contents(kind, file));
            let lowest = module.files[0].1;
            if *target != lowest && lowest.is_some_and(|lowest| lowest.suffix == Suffix::None) {
                value = format!("concat!({value}, {HAS_FALLBACK:?})");
            }
            writeln!(
                rust,
                "    {gpus} => Some(super::Image::{variant}({value})),"
            )?;
        }
        writeln!(rust, "    _ => None,\n}} }}")?;
        let names = identifiers::of_kernels(module.kernels);
        for (Kernel { symbol, sizes }, name) in module.kernels.iter().zip(names) {
            let (parameters, sizes) = match sizes {
                Some(sizes) => {
                    let types = sizes.iter().map(|size| format!("super::Bytes<{size}>,"));
                    (
                        format!("({})", text::join(types, " ")),
                        format!("Some(&{sizes:?})"),
                    )
                }
                None => ("super::UncheckedParameters".to_owned(), "None".to_owned()),
            };
            let doc = format!("`{}`", kernel_names::with_parameters(symbol));
            writeln!(
                rust,
                "#[doc = {doc:?}]\npub const {name}: super::Kernel<Source, {parameters}> = super::Kernel {{\n    \
                 symbol: {symbol:?}, parameter_sizes: {sizes}, types: ::core::marker::PhantomData,\n}};"
            )?;
        }
        writeln!(rust, "}}")?;
    }
    rust.write_str(include_str!("kernels.rs.in"))
}

/// `<name>/cudarc.rs`
pub fn cudarc(rust: &mut String, name: &str, modules: &[Embedded]) -> Result {
    writeln!(
        rust,
        "include!({});",
        in_out_dir(&format!("{name}/kernels.rs"))
    )?;
    rust.write_str(include_str!("cudarc.rs.in"))?;
    let kernels = modules.iter().flat_map(|module| module.kernels);
    for count in order::set_of(kernels.filter_map(|kernel| Some(kernel.sizes.as_ref()?.len()))) {
        let arguments = (0..count).map(|index| format!("argument_{index} N{index}"));
        writeln!(rust, "define_launch!({});", text::join(arguments, " "))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_goes_to_the_gpus_that_can_run_it() {
        for (target, gpus) in [
            ("8.0", "80.."),
            ("9.0a", "90"),
            ("11.0", "101 | 110.."),
            ("10.1a", "101 | 110"),
            ("12.8f", "128 | 129"),
        ] {
            assert_eq!(gpus_of(Arch::parse(target).unwrap()), gpus);
        }
    }
}
