//! The arguments with which clang reads a source as nvcc does. Nothing is ever compiled with them.

use std::fs;
use std::io;
use std::path::Path;

use cudalock_core::formats::command_line::CommandLine;
use cudalock_core::model::{Arch, Suffix};
use cudalock_core::system::files;

use super::recorded::Compile;

const PRELUDE: &str = "include/cudalock_prelude.h";

/// Makes the folder that clang is given as its CUDA installation. It refuses the layouts of conda and
/// of wheels, so the real headers come through `-isystem`, and are found before those in here.
pub fn write_cuda_folder(folder: &Path) -> io::Result<()> {
    for part in ["bin", "include", "lib", "nvvm/libdevice"] {
        fs::create_dir_all(folder.join(part))?;
    }
    // clang includes these in every source. The first is cuRAND's, and CUDA 13 dropped the second.
    for header in ["curand_mtgp32_kernel.h", "texture_fetch_functions.h"] {
        fs::write(folder.join("include").join(header), "")?;
    }
    fs::write(folder.join(PRELUDE), include_str!("prelude.h"))
}

/// The whole command, but for the file's name.
pub fn arguments(compile: &Compile, cuda_folder: &Path) -> Vec<String> {
    let mut arguments = vec![
        "clang++".to_owned(),
        format!("--target={}", compile.platform),
    ];
    arguments.extend(
        [
            "-std=c++17",
            // nvcc only warns of this.
            "-Wno-error=c++11-narrowing",
            "-Wno-pragma-once-outside-header",
        ]
        .map(String::from),
    );
    match compile.arch {
        Some(arch) => arguments.extend(cuda_arguments(compile, arch, cuda_folder)),
        None => arguments.push("-xc++".to_owned()),
    }
    arguments.extend(user_arguments(compile));

    let standard = files::existing_folders(compile.standard_includes.clone());
    for folder in files::existing_folders(compile.system_includes.clone()) {
        // A toolkit may be in `/usr/include`, which has to stay after the C++ library.
        if !standard.contains(&folder) {
            arguments.push(format!("-isystem{}", folder.display()));
        }
    }
    // By itself clang takes the newest gcc's library, which may lack its headers or be too new for
    // the toolkit. These come after clang's own headers, which wrap some of them.
    arguments.extend((!standard.is_empty()).then(|| "-nostdlibinc".to_owned()));
    arguments.extend(
        standard
            .iter()
            .map(|folder| format!("-idirafter{}", folder.display())),
    );
    arguments.push("-c".to_owned());
    arguments
}

/// clangd makes one pass. That for the device sees host code too, and the code under `#if __CUDA_ARCH__`.
fn cuda_arguments(compile: &Compile, arch: Arch, cuda_folder: &Path) -> Vec<String> {
    let number = arch.capability.number();
    let mut arguments = Vec::from(
        [
            "-xcuda",
            "--cuda-device-only",
            "-nocudalib",
            "--no-cuda-version-check",
            "-Wno-unknown-cuda-version",
            // Otherwise clang expands `<<<>>>` as for CUDA 9.1.
            "-Xclang",
            "-target-sdk-version=11.0",
            // clang refuses a target that is newer than itself, so only the macro names the real one.
            "--cuda-gpu-arch=sm_90",
            "-U__CUDA_ARCH__",
        ]
        .map(String::from),
    );
    arguments.extend([
        format!("-D__CUDA_ARCH__={number}0"),
        format!("--cuda-path={}", cuda_folder.display()),
        "-include".to_owned(),
        cuda_folder.join(PRELUDE).display().to_string(),
    ]);
    if arch.suffix == Suffix::Specific {
        arguments.push(format!("-D__CUDA_ARCH_FEAT_SM{number}_ALL"));
    }
    if let Some(nvcc) = compile.nvcc {
        arguments.push(format!("-D__CUDACC_VER_MAJOR__={}", nvcc.major()));
        arguments.push(format!("-D__CUDACC_VER_MINOR__={}", nvcc.minor()));
    }
    if compile.nvcc_flags.iter().any(|flag| flag == "-rdc=true") {
        arguments.push("-fgpu-rdc".to_owned());
    }
    arguments
}

/// The options that decide what text is read. nvcc's short names are clang's too.
const OPTIONS: [&str; 8] = [
    "-D",
    "-U",
    "-I",
    "-isystem",
    "-include",
    "-std=",
    "-iquote",
    "-idirafter",
];

/// The build's own macros, folders, forced headers and standard, each as one argument.
pub fn user_arguments(compile: &Compile) -> Vec<String> {
    let line = CommandLine::parse(&compile.nvcc_flags);
    let mut found = host_options(&compile.plain_arguments);
    for argument in &line.arguments {
        let mut options = OPTIONS.iter();
        if let Some(name) = options.find(|name| name.trim_end_matches('=') == argument.name) {
            found.extend(argument.items().iter().map(|item| format!("{name}{item}")));
        }
    }
    found.extend(host_options(&line.for_host_compiler()));
    found
}

/// Those of a host compiler's `words` that are [`OPTIONS`], in their order.
fn host_options(words: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if OPTIONS.contains(&word.as_str()) {
            found.extend(words.next().map(|value| format!("{word}{value}")));
        } else if OPTIONS.iter().any(|name| word.starts_with(name)) {
            found.push(word.clone());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_changes_the_text_reaches_clang() {
        let flags = r"--define-macro A=1,B -DC=1\,2 --use_fast_math -Xptxas -Dno -Xcompiler -O2,-UD,-stdlib=x --std c++20 -isystem=/s --pre-include p.h";
        let compile = Compile {
            plain_arguments: ["-DE=3,4", "-fstack-protector", "-I", "a b"]
                .map(String::from)
                .into(),
            nvcc_flags: flags.split(' ').map(String::from).collect(),
            ..Compile::default()
        };
        let expected = "-DE=3,4|-Ia b|-DA=1|-DB|-DC=1,2|-std=c++20|-isystem/s|-includep.h|-UD";
        assert_eq!(user_arguments(&compile).join("|"), expected);
    }
}
