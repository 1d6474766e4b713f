//! Building a stub of the driver library to link against.
//!
//! It is needed when the machine has no driver and the toolkit has no stub, as with NVIDIA's wheels.
//! It has the driver's soname and every function of the toolkit's `cuda.h`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::formats::find_all;
use crate::formats::stub::STUB_ERROR;
use crate::model::libraries::DRIVER_SONAME;
use crate::model::{HostCompiler, Toolkit, text};
use crate::system::{Env, process};

/// Makes the stub below `out_dir`.
pub fn make(
    env: &Env,
    toolkit: &Toolkit,
    compiler: &HostCompiler,
    out_dir: &Path,
    timeout: Duration,
) -> Option<PathBuf> {
    let mut headers = toolkit
        .include_dirs
        .iter()
        .map(|folder| folder.join("cuda.h"));
    let header = headers.find_map(|path| fs::read(path).ok())?;
    let functions = functions(&header).into_iter();
    let source = functions.map(|name| format!("int {name}(void) {{ return {STUB_ERROR}; }}"));

    let folder = out_dir.join("cudalock").join("stubs");
    let (source_path, stub) = (folder.join("stub.c"), folder.join("libcuda.so"));
    fs::create_dir_all(&folder).ok()?;
    fs::write(&source_path, text::join(source, "\n")).ok()?;
    let mut command = env.command(&compiler.path);
    command.args([
        "-shared",
        "-fPIC",
        "-nostdlib",
        &format!("-Wl,-soname,{DRIVER_SONAME}"),
        "-x",
        "c",
    ]);
    command.arg(&source_path).arg("-o").arg(&stub);
    process::ask(command, timeout).ok()?.success().ok()?;
    Some(stub)
}

/// The symbols that `cuda.h` can make a program need, from lines like these:
///
/// ```text
/// CUresult CUDAAPI cuInit(unsigned int Flags);
/// #define cuMemAlloc    cuMemAlloc_v2
/// #define cuMemcpyHtoD  __CUDA_API_PTDS(cuMemcpyHtoD_v2)
/// ```
fn functions(header: &[u8]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (marker, suffix) in [
        ("CUDAAPI cu", ""),
        ("__CUDA_API_PTDS(cu", ""),
        ("__CUDA_API_PTDS(cu", "_ptds"),
        ("__CUDA_API_PTSZ(cu", ""),
        ("__CUDA_API_PTSZ(cu", "_ptsz"),
    ] {
        let starts = find_all(header, marker.as_bytes()).map(|at| at + marker.len() - "cu".len());
        names.extend(starts.map(|at| leading_identifier(&header[at..]) + suffix));
    }
    for at in find_all(header, b"#define cu") {
        let line = header[at..].split(|byte| *byte == b'\n').next();
        let value =
            line.and_then(|line| line.trim_ascii_end().rsplit(u8::is_ascii_whitespace).next());
        names.extend(
            value
                .filter(|value| value.starts_with(b"cu"))
                .map(leading_identifier),
        );
    }
    names
}

fn leading_identifier(text: &[u8]) -> String {
    let letters = text
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_');
    letters.map(|&byte| char::from(byte)).collect()
}
