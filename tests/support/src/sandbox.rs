//! A folder outside the checkout, and an environment in which no toolkit, GPU or setting of this machine shows.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::{Outcome, checkout, on_path, shared_target, stand_in, write};

/// The only programs on a sandbox's `PATH`, until a test adds more.
const TOOLS: [&str; 18] = [
    "ar", "as", "cat", "cc", "dirname", "env", "g++", "gcc", "kill", "ld", "mkdir", "cp", "nm",
    "rm", "sed", "sh", "sleep", "touch",
];

/// What Cargo needs in order to work as it does outside.
const INHERITED: [&str; 6] = [
    "CARGO_HOME",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CARGO_HTTP_CAINFO",
];

/// A test's own small world. Its files are removed unless the test fails.
pub struct Sandbox {
    /// Its folder, which holds `package/`, `system/` (in place of `/`), `home/` and `bin/` (on `PATH`).
    pub root: PathBuf,
    /// Where build scripts and Cargo run.
    pub package: PathBuf,
    /// The `OUT_DIR` of [`script`](Self::script).
    pub out_dir: PathBuf,
    vars: BTreeMap<OsString, OsString>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    /// One named for the running test. The same test gets the same folder, so that the shared target
    /// folder does not grow from run to run.
    pub fn new() -> Self {
        Self::named(std::thread::current().name().unwrap_or("main"))
    }

    /// One with another name, for a test that needs several.
    pub fn named(name: &str) -> Self {
        let temporary = fs::canonicalize(std::env::temp_dir()).unwrap();
        let root = temporary.join(format!(
            "cudalock-test-{:012x}",
            hash((checkout(), name)) >> 16
        ));
        let _ = fs::remove_dir_all(&root);
        let (package, out_dir) = (
            root.join("package"),
            root.join("target/debug/build/package-0/out"),
        );
        for folder in [
            &package,
            &out_dir,
            &root.join("system"),
            &root.join("bin"),
            &root.join("tools"),
        ] {
            fs::create_dir_all(folder).unwrap();
        }
        for (name, program) in TOOLS.iter().filter_map(|name| Some((name, on_path(name)?))) {
            symlink(program, root.join("tools").join(name)).unwrap();
        }
        let inherited = INHERITED
            .iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        let mut sandbox = Self {
            vars: inherited.collect(),
            root: root.clone(),
            package,
            out_dir,
        };
        let real_home = PathBuf::from(std::env::var_os("HOME").unwrap_or_default());
        sandbox
            .vars
            .entry("CARGO_HOME".into())
            .or_insert(real_home.join(".cargo").into());
        sandbox
            .set("HOME", root.join("home"))
            .set(
                "PATH",
                std::env::join_paths([root.join("bin"), root.join("tools")]).unwrap(),
            )
            .set("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"))
            .set("__CUDALOCK_TEST_ROOT", root.join("system"));
        sandbox
    }

    /// One with `nvcc` chosen, one target, and `k.cu` holding `source`.
    pub fn with(nvcc: &Path, source: &str) -> Self {
        let mut sandbox = Self::new();
        sandbox
            .set("CUDALOCK_NVCC", nvcc)
            .set("CUDALOCK_ARCHS", "8.0")
            .write("k.cu", source);
        sandbox
    }

    /// One with a stand-in toolkit on `PATH`, one target, and `k.cu` for it.
    pub fn with_stand_in(release: &str) -> (Self, stand_in::Toolkit) {
        let mut sandbox = Self::new();
        let toolkit = sandbox.toolkit("cuda", release);
        sandbox
            .add_to_path(&toolkit.root.join("bin"))
            .set("CUDALOCK_ARCHS", "8.0")
            .write("k.cu", stand_in::SOURCE);
        (sandbox, toolkit)
    }

    /// Makes a stand-in toolkit at `place`, below the sandbox's folder.
    pub fn toolkit(&self, place: &str, release: &str) -> stand_in::Toolkit {
        stand_in::Toolkit::new(&self.root.join(place), release)
    }

    /// Sets a variable.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.vars.insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// Unsets a variable.
    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.vars.remove(OsStr::new(name));
        self
    }

    /// Puts a folder last on `PATH`.
    pub fn add_to_path(&mut self, folder: &Path) -> &mut Self {
        let folders =
            std::env::split_paths(&self.vars[OsStr::new("PATH")]).chain([folder.to_owned()]);
        let path = std::env::join_paths(folders).unwrap();
        self.set("PATH", path)
    }

    /// Writes a file of the package.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        write(&self.package.join(path), contents);
        self
    }

    /// Puts a shell script on `PATH`.
    pub fn program(&self, name: &str, body: &str) -> PathBuf {
        let path = self.root.join("bin").join(name);
        crate::write_program(&path, body);
        path
    }

    /// A command that runs in the package's folder, with the sandbox's variables alone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(&self.vars)
            .current_dir(&self.package)
            .stdin(Stdio::null());
        command
    }

    /// The command for [`script`](Self::script).
    pub fn script_command(&self, calls: &[&str]) -> Command {
        let mut command = self.command(script_program());
        command.args(calls).env("OUT_DIR", &self.out_dir);
        for (name, value) in [("CARGO_PKG_NAME", "package"), ("NUM_JOBS", "2")] {
            if !self.vars.contains_key(OsStr::new(name)) {
                command.env(name, value);
            }
        }
        command
    }

    /// Runs a build script with these builder calls, without Cargo: `["file=k.cu", "compile=kernels"]`.
    /// It prints `release=`, `nvcc=`, `host_compiler=`, `archs=` and `cudart=` for each build.
    pub fn script(&self, calls: &[&str]) -> Outcome {
        Outcome::of(&mut self.script_command(calls))
    }

    /// Compiles `k.cu` into the library `kernels`, after these builder calls.
    pub fn compile(&self, calls: &[&str]) -> Outcome {
        self.script(&[calls, &["file=k.cu", "compile=kernels"]].concat())
    }

    /// The bytes of the library `kernels`.
    pub fn archive(&self) -> Vec<u8> {
        fs::read(self.out_dir.join("libkernels.a")).unwrap()
    }

    /// A name for a package that no other test's has, since all share one target folder.
    pub fn package_name(&self, name: &str) -> String {
        format!("{name}_{:08x}", hash(&self.root) as u32)
    }

    /// Writes a crate into `folder` of the package (`.` for itself), with cudalock as a build-dependency.
    /// `manifest` follows the keys of `[package]`, and `main` is the body of its build script.
    pub fn write_crate(&self, folder: &str, name: &str, manifest: &str, main: &str) -> &Self {
        let library = checkout().join("build-support");
        let top = if folder == "." {
            "[workspace]\n[profile.dev]\ndebug = false\n"
        } else {
            ""
        };
        let manifest = format!(
            "[package]\nname = {:?}\nversion = \"0.1.0\"\nedition = \"2024\"\n{manifest}\n\
             [build-dependencies]\ncudalock = {{ path = {library:?} }}\n{top}",
            self.package_name(name)
        );
        self.write(&format!("{folder}/Cargo.toml"), manifest);
        self.write(
            &format!("{folder}/build.rs"),
            format!("fn main() {{\n{main}\n}}\n"),
        );
        self.write(
            "Cargo.lock",
            fs::read(checkout().join("Cargo.lock")).unwrap(),
        )
    }

    /// The command for [`cargo`](Self::cargo).
    pub fn cargo_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO"));
        command
            .args(args)
            .env("CARGO_NET_OFFLINE", "true")
            .env("CARGO_INCREMENTAL", "0");
        if !self.vars.contains_key(OsStr::new("CARGO_TARGET_DIR")) {
            command.env("CARGO_TARGET_DIR", shared_target());
        }
        command
    }

    /// Runs Cargo in the package.
    pub fn cargo(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.cargo_command(args))
    }

    /// Where Cargo puts the program of the crate `name`.
    pub fn built(&self, name: &str) -> PathBuf {
        shared_target().join("debug").join(self.package_name(name))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}

/// `src/bin/script.rs`, built as a user's build script would be: unoptimised, with no features.
fn script_program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let folder = shared_target().join("script");
        let manifest = format!(
            "[package]\nname = \"script\"\nedition = \"2024\"\n[[bin]]\nname = \"script\"\npath = {:?}\n\
             [dependencies]\ncudalock = {{ path = {:?} }}\n[workspace]\n[profile.dev]\ndebug = false\n",
            checkout().join("tests/support/src/bin/script.rs"),
            checkout().join("build-support"),
        );
        fs::create_dir_all(&folder).unwrap();
        // Test runners may start one process for each test.
        let lock = fs::File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
        write(&folder.join("Cargo.toml"), manifest);
        fs::copy(checkout().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
        let mut sandbox = Sandbox::named("the script");
        sandbox.package = folder;
        sandbox.cargo(&["build"]).succeeded();
        shared_target().join("debug/script")
    })
}
