//! The C++ compilers that nvcc could use for host code.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::process::Question;
use super::{Env, Watch, files};
use crate::formats::command_line;
use crate::formats::nvcc::defined_number;
use crate::model::{
    CompilerFamily, Cpu, HostCompiler, HostCompilerFault, NoProgram, Platform, Setting, text,
};

/// The compiler that a setting names: a program, a folder as `-ccbin` allows, or `ccache g++`.
pub fn named_by(env: &Env, setting: &Setting) -> Result<PathBuf, NoProgram> {
    let path = env.path(&setting.value);
    if path.is_dir() {
        let mut candidates = ["g++", "gcc", "cl.exe"].iter().map(|name| path.join(name));
        return candidates
            .find(|compiler| compiler.is_file())
            .ok_or_else(|| NoProgram::NoCompilerIn(path.clone()));
    }
    env.command_line(&setting.value)
        .map(|(program, _)| program)
        .ok_or(NoProgram::Unknown)
}

/// The compiler to use when no setting names one.
pub fn default(env: &Env, platform: &Platform) -> Option<PathBuf> {
    if platform.is_windows() {
        let installed = || find_msvc_tools::find_tool(&platform.target, "cl.exe");
        let on_path = env.program("cl.exe").or_else(|| env.program("cl"));
        return on_path.or_else(|| Some(installed()?.path().to_owned()));
    }
    let prefixed = [
        format!("{}-g++", platform.gnu_triple()),
        format!("{}-conda-linux-gnu-g++", platform.cpu_name()),
    ];
    let unprefixed = ["g++", "c++", "clang++"]
        .into_iter()
        .filter(|_| !platform.is_cross());
    unprefixed
        .chain(prefixed.iter().map(String::as_str))
        .find_map(|name| env.program(name))
}

/// The compilers installed beside the default, such as `g++-12`: gcc before clang, newest first.
pub fn alternatives(env: &Env, platform: &Platform) -> Vec<PathBuf> {
    // On Windows the only compiler that nvcc takes is the default one.
    if platform.build_machine.contains("-windows") {
        return Vec::from_iter(default(env, platform));
    }
    let mut patterns = vec![format!("{}-g++*", platform.gnu_triple())];
    if !platform.is_cross() {
        patterns.insert(0, "g++*".to_owned());
        patterns.push("clang++*".to_owned());
    }
    // Red Hat's toolsets, and Arch's link to the compiler that its CUDA package wants.
    let folders = [
        env.folders("PATH"),
        files::glob(&env.system("opt"), "rh/*toolset-*/root/usr/bin"),
        vec![env.system("opt/cuda/bin")],
    ]
    .concat();
    let mut found = Vec::new();
    for pattern in patterns {
        let mut matches: Vec<PathBuf> = folders
            .iter()
            .flat_map(|folder| files::glob(folder, &pattern))
            .collect();
        matches.sort_by_key(|path| {
            let version = files::name(path)
                .rsplit(['-', '+'])
                .next()
                .and_then(text::leading_number);
            std::cmp::Reverse(version)
        });
        found.extend(matches);
    }
    found
}

/// A running query for a compiler's family, version, architecture and include folders.
pub struct HostCompilerProbe<'a> {
    env: &'a Env,
    path: PathBuf,
    question: Question,
}

impl<'a> HostCompilerProbe<'a> {
    pub fn start(env: &'a Env, path: &Path) -> Self {
        env.watch(Watch::Tool(path.to_owned()));
        if is_script(path) {
            // It may find the real compiler there.
            env.raw("PATH");
            env.count(&["PATH"]);
        }
        let mut command = env.command(path);
        // With these flags gcc and clang print their predefined macros and include folders.
        // `cl.exe` prints its banner when it is given no arguments.
        if !is_cl(path) {
            command.args(["-x", "c++", "-E", "-dM", "-v", "-"]);
        }
        Self {
            env,
            path: path.to_owned(),
            question: Question::start(command),
        }
    }

    pub fn finish(self, timeout: Duration) -> Result<HostCompiler, HostCompilerFault> {
        let fault = |error| HostCompilerFault::Tool(self.path.clone(), error);
        let answer = self.question.answer(timeout).map_err(fault)?;
        if is_cl(&self.path) {
            return parse_msvc_banner(&self.path, &answer.text);
        }
        let answer = answer.success().map_err(fault)?;
        let mut compiler = parse_gcc_or_clang(&self.path, &answer)?;
        compiler.identity += &identify_what_runs(self.env, &answer);
        Ok(compiler)
    }
}

pub fn is_script(program: &Path) -> bool {
    let mut start = [0; 2];
    let read = File::open(program).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}

/// Sees through wrappers, such as a script or `ccache`. With `-v`, gcc and clang print the command of the
/// compiler proper, with every flag that was added on the way.
fn identify_what_runs(env: &Env, answer: &str) -> String {
    let mut identity = String::new();
    for line in answer.lines() {
        if line.starts_with("COLLECT_GCC_OPTIONS=") {
            identity += line;
        } else if line.starts_with(' ') && line.contains(" -E ") {
            let mut words = command_line::words(line);
            words.retain(|word| !word.contains("-compilation-dir"));
            identity += &words.join(" ");
            let assembler = env.untracked_copy().program("as");
            for program in words
                .first()
                .map(PathBuf::from)
                .into_iter()
                .chain(assembler)
            {
                identity += &files::identity(&program);
                env.watch(Watch::System(program));
            }
        }
    }
    identity
}

fn is_cl(path: &Path) -> bool {
    path.file_stem()
        .is_some_and(|stem| stem.eq_ignore_ascii_case("cl"))
}

/// Parses the predefined macros and the include search list that gcc and compatible compilers
/// print.
fn parse_gcc_or_clang(path: &Path, answer: &str) -> Result<HostCompiler, HostCompilerFault> {
    let number = |name| defined_number(answer, name);
    if number("__MINGW32__").or(number("__CYGWIN__")).is_some() {
        return Err(HostCompilerFault::NotMsvc(path.to_owned()));
    }
    // The order matters: clang also defines `__GNUC__`, and NVIDIA's and Intel's compilers define
    // the macros of the compiler that they imitate.
    let (family, version) = match (number("__clang_major__"), number("__GNUC__")) {
        _ if number("__NVCOMPILER")
            .or(number("__INTEL_LLVM_COMPILER"))
            .is_some() =>
        {
            (CompilerFamily::Other, 0)
        }
        (Some(version), _) => (CompilerFamily::Clang, version),
        (None, Some(version)) => (CompilerFamily::Gcc, version),
        (None, None) => return Err(HostCompilerFault::NotCxx(path.to_owned())),
    };
    let cpus = [
        ("__x86_64__", Cpu::X86_64),
        ("__aarch64__", Cpu::Aarch64),
        ("__powerpc64__", Cpu::PowerPc64),
    ];
    let search_list = answer
        .split_once("#include <...> search starts here:\n")
        .map_or("", |(_, list)| list);
    let folders = search_list.lines().map_while(|line| line.strip_prefix(' '));
    let version_line = answer
        .split_once("#define __VERSION__")
        .and_then(|(_, rest)| rest.lines().next());
    Ok(HostCompiler {
        path: path.to_owned(),
        family,
        version,
        cpu: cpus
            .into_iter()
            .find(|(name, _)| number(name).is_some())
            .map(|(_, cpu)| cpu),
        include_dirs: folders.map(PathBuf::from).collect(),
        identity: format!("{}{version} {version_line:?}", files::identity(path)),
    })
}

/// Reads `Microsoft (R) C/C++ Optimizing Compiler Version 19.44.35207 for x64`, in any language.
fn parse_msvc_banner(path: &Path, banner: &str) -> Result<HostCompiler, HostCompilerFault> {
    // 19.44 becomes 1944, the form that `_MSC_VER` has.
    let version = banner.split_whitespace().find_map(|word| {
        let mut numbers = word.split('.').map(text::number);
        Some(numbers.next()?? * 100 + numbers.next()??)
    });
    let cpus = [(" x64", Cpu::X86_64), (" ARM64", Cpu::Aarch64)];
    Ok(HostCompiler {
        path: path.to_owned(),
        family: CompilerFamily::Msvc,
        version: version.ok_or_else(|| HostCompilerFault::NoVersion(path.to_owned()))?,
        cpu: cpus
            .into_iter()
            .find(|(name, _)| banner.contains(name))
            .map(|(_, cpu)| cpu),
        include_dirs: Vec::new(),
        identity: format!("{}{version:?}", files::identity(path)),
    })
}
