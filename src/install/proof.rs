//! Testing a fetched toolkit, by compiling a kernel with it and verifying the object against its
//! runtime.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::Context as _;
use cudalock_core::compile::{self, HostCompilerFlags, Job, JobSlots, OutputKind, sources};
use cudalock_core::install::Progress;
use cudalock_core::model::{Code, Findings, Package, Platform, Setting, Stop};
use cudalock_core::options::{Context, NamedSource, Observations, Options, Purpose};
use cudalock_core::selection::resolve;
use cudalock_core::settings;
use cudalock_core::system::Env;
use cudalock_core::system::temporary::TemporaryFolder;
use cudalock_core::toolkit::fetched;

const KERNEL: &str = "__global__ void fill(int *out) { out[threadIdx.x] = 1; }\n\
                      extern \"C\" void launch(int *out) { fill<<<1, 32>>>(out); }\n";

/// These keep the settings of the user's current project from affecting the test of the toolkit. An
/// empty value unsets a variable.
const OVERRIDES: [(&str, &str); 8] = [
    (settings::ARCHS, "portable"),
    (settings::CUDART, "static"),
    (settings::CACHE, "off"),
    (settings::LAUNCHER, "off"),
    (settings::HOST, ""),
    (settings::DRIVER, ""),
    (settings::DENY, ""),
    ("NVCC_APPEND_FLAGS", ""),
];

pub fn test_toolkit(env: &Env, nvcc: &Path, findings: &mut Findings) -> Result<(), Stop> {
    let home = fetched::home(env)?;
    let write_kernel = || {
        fs::create_dir_all(&home)?;
        let folder = TemporaryFolder::new_in(&home)?;
        fs::write(folder.path().join("proof.cu"), KERNEL).map(|()| folder)
    };
    let scratch = write_kernel().with_context(|| format!("cannot write to {}", home.display()))?;
    let folder = scratch.path();

    let mut variables = OVERRIDES
        .map(|(name, value)| (name, OsStr::new(value)))
        .to_vec();
    variables.push((settings::NVCC, nvcc.as_os_str()));
    let env = &env.with(&variables, folder);
    let options = &Options {
        sources: vec![NamedSource {
            path: "proof.cu".into(),
            ..NamedSource::default()
        }],
        // Every release that can be fetched supports this target, and one target compiles faster
        // than the portable list.
        supported: Some(Setting::of_call("supported_archs", "9.0")),
        ..Options::default()
    };
    findings.policy.allow_code(Code::Choice);
    Progress::Shown
        .say("proving the toolkit: compiling a kernel, and verifying it against the runtime");

    let context = Context {
        env,
        platform: &Platform::native(),
        options,
        purpose: Purpose::Objects,
        out_dir: Some(folder),
        build_folder: None,
    };
    let selection = &resolve(&context, &mut Observations::default(), findings)?;
    let package = &Package {
        name: "proof".to_owned(),
        folder: folder.to_owned(),
        out_dir: folder.join("out"),
    };
    let job = Job {
        env,
        package,
        options,
        selection,
        name: "proof",
        sources: &sources::list(options, env, package, OutputKind::Object, findings)?,
        host_compiler_flags: HostCompilerFlags::required(selection),
        slots: JobSlots::Fixed(1),
        default_cache: folder.join("cache"),
        default_launcher: None,
        lacks_implied_ptx: false.into(),
        log: &|_| {},
    };
    compile::objects(&job, findings).map(drop)
}
