//! The public API, as code that must compile.

use std::error::Error as StdError;
use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use cudalock::{Artifacts, Build, Config, Error, Finding, Level, Release, Targets};
use cudalock_test_support::{Sandbox, checkout};

const _: fn() = cudalock::embed_runtime_path;

const _: fn() -> Build = Build::new;
const _: for<'a> fn(&'a mut Build, &str) -> &'a mut Build = Build::std;
const _: for<'a> fn(&'a mut Build, &str) -> &'a mut Build = Build::cudart;
const _: fn(&mut Build, bool) -> &mut Build = Build::debug;
const _: fn(&mut Build, bool) -> &mut Build = Build::rdc;
const _: fn(&mut Build, bool) -> &mut Build = Build::ptx_per_target;
const _: fn(&mut Build, bool) -> &mut Build = Build::warn_on_spills;
const _: fn(&Build) -> Result<Config, Error> = Build::resolve;
const _: fn(&Build) -> Result<Config, Error> = Build::resolve_modules;
const _: fn(&Build, &str) -> Artifacts = Build::compile;
const _: fn(&Build, &str) -> Artifacts = Build::compile_ptx;
const _: fn(&Build, &str) -> Artifacts = Build::compile_cubin;
const _: fn(&Build, &str) -> Artifacts = Build::compile_fatbin;
const _: fn(&Build, &str) -> Result<Artifacts, Error> = Build::try_compile;
const _: fn(&Build, &str) -> Result<Artifacts, Error> = Build::try_compile_ptx;
const _: fn(&Build, &str) -> Result<Artifacts, Error> = Build::try_compile_cubin;
const _: fn(&Build, &str) -> Result<Artifacts, Error> = Build::try_compile_fatbin;

const _: fn(&Artifacts) -> Option<&Config> = Artifacts::config;
const _: fn(&Artifacts) -> &[PathBuf] = Artifacts::files;
const _: fn(&Artifacts) -> &[Finding] = Artifacts::findings;

const _: fn(&Config) -> Release = Config::release;
const _: fn(&Config) -> &Path = Config::nvcc;
const _: fn(&Config) -> &Path = Config::host_compiler;
const _: fn(&Config) -> &Targets = Config::archs;
const _: fn(&Config) -> Vec<u32> = Config::gpus;
const _: fn(&Config) -> Vec<String> = Config::gencode_flags;
const _: fn(&Config) -> &Path = Config::root;
const _: fn(&Config) -> &[PathBuf] = Config::include_dirs;
const _: fn(&Config) -> &[PathBuf] = Config::lib_dirs;
const _: fn(&Config) -> Option<&Path> = Config::cudart;
const _: fn(&Config) -> Option<Release> = Config::cudart_release;
const _: fn(&Config) -> Vec<(String, OsString)> = Config::env;
const _: fn(&Config) -> Vec<(String, OsString)> = Config::cmake_defines;
const _: fn(&Config, &mut cc::Build) -> Result<(), Error> = Config::configure_cc;

const _: fn(&Error) -> &'static str = Error::code;
const _: fn(&Error) -> &[Finding] = Error::findings;
const _: fn(&Error) -> ! = Error::exit;

const _: fn(&Finding) -> &'static str = Finding::code;
const _: fn(&Finding) -> Level = Finding::level;
const _: fn(&Finding) -> &str = Finding::message;
const _: fn(&Finding) -> Option<&Path> = Finding::path;
const _: fn(&Finding) -> &[String] = Finding::notes;
const _: fn(&Finding) -> &[String] = Finding::remedies;
const _: fn(&Finding) -> Option<&str> = Finding::output;

const _: fn(u32, u32) -> Release = Release::new;
const _: fn(Release) -> u32 = Release::major;
const _: fn(Release) -> u32 = Release::minor;
const _: () = assert!(Release::new(12, 4).major() == 12 && Release::new(12, 4).minor() == 4);

const _: fn(&Targets) -> Vec<String> = Targets::sass;
const _: fn(&Targets) -> Vec<String> = Targets::ptx;
const _: fn(&Targets) -> Vec<u32> = Targets::capabilities;

/// Each generic function, with arguments that meet its bounds and no more, and with the type
/// parameters that a caller may name.
#[expect(dead_code, reason = "it only has to compile")]
fn generic_functions<'value, P, Paths, Flag, Flags, Text, Value>()
where
    P: AsRef<Path>,
    Paths: IntoIterator<Item: AsRef<Path>>,
    Flag: AsRef<OsStr>,
    Flags: IntoIterator<Item: AsRef<OsStr>>,
    Text: AsRef<str>,
    Value: Into<Option<&'value str>>,
{
    let _: fn(&mut Build, P) -> &mut Build = Build::file::<P>;
    let _: fn(&mut Build, Paths) -> &mut Build = Build::files::<Paths>;
    let _: fn(&mut Build, P) -> &mut Build = Build::exclude::<P>;
    let _: fn(&mut Build, P, Text) -> &mut Build = Build::file_for::<P>;
    let _: fn(&mut Build, P, Flags) -> &mut Build = Build::file_with::<P, Flags>;
    let _: fn(&mut Build, P, Text, Text) -> &mut Build = Build::optional_file::<P>;
    let _: fn(&mut Build, P, Text, Flags) -> &mut Build = Build::variant::<P, Flags>;
    let _: fn(&mut Build, P) -> &mut Build = Build::kernel_list::<P>;
    let _: fn(&mut Build, P) -> &mut Build = Build::include::<P>;
    let _: fn(&mut Build, Paths) -> &mut Build = Build::includes::<Paths>;
    let _: for<'a> fn(&'a mut Build, &str, Value) -> &'a mut Build = Build::define::<Value>;
    let _: fn(&mut Build, Flag) -> &mut Build = Build::flag;
    let _: fn(&mut Build, Flags) -> &mut Build = Build::flags::<Flags>;
    let _: fn(&mut Build, P) -> &mut Build = Build::loaded_by::<P>;
    let _: fn(&mut Build, Text) -> &mut Build = Build::archs;
    let _: fn(&mut Build, Text) -> &mut Build = Build::supported_archs;
    let _: fn(&mut Build, Text) -> &mut Build = Build::require;
    let _: fn(&mut Build, Text) -> &mut Build = Build::library;
    let _: fn(&Config, Paths) -> Result<Artifacts, Error> =
        Config::verify_and_link_runtime::<Paths>;
}

/// Compiles only if the type has these traits, besides those that every public type has.
macro_rules! implements {
    ($type:ty $(: $($traits:tt)+)?) => {
        const _: () = {
            const fn check<T>()
            where
                T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static,
                $(T: $($traits)+)?
            {
            }
            check::<$type>()
        };
    };
}

implements!(Artifacts);
implements!(Build: Default);
implements!(Config);
implements!(Error: Display + StdError);
implements!(Finding: Display + Eq + From<anyhow::Error>);
implements!(Level: Copy + Display + Ord + Hash);
implements!(Release: Copy + Display + Ord + Hash);
implements!(Targets: Default + Display + Eq);

#[test]
#[ignore = "it compiles bindgen, whose crates must have been fetched"]
fn the_bindgen_feature_adds_bindings() {
    let sandbox = Sandbox::new();
    let manifest = format!(
        "[package]\nname = {:?}\nedition = \"2024\"\n[workspace]\n\
         [dependencies]\ncudalock = {{ path = {:?}, features = [\"bindgen\"] }}\n",
        sandbox.package_name("bindings"),
        checkout().join("build-support"),
    );
    let source = "use cudalock::Build;\n\
                  pub fn bindings<P: AsRef<std::path::Path>>() -> fn(&mut Build, P) -> &mut Build {\n\
                  Build::bindings::<P>\n}\n";
    sandbox
        .write("Cargo.toml", manifest)
        .write("Cargo.lock", include_str!("../../Cargo.lock"))
        .write("src/lib.rs", source)
        .cargo(&["check"])
        .succeeded();
}
