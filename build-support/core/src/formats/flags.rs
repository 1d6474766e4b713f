//! The flags of a build that change what cudalock must judge, picked out from the rest.

use std::fmt;

pub use super::command_line::words;
use super::command_line::{CommandLine, LTO_OPTIONS, host_values};
use crate::model::{Arch, BareNumber, ParseError, Suffix, TargetList, libraries, text};

/// Why some flags cannot be used. Each `String` is the flag at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FlagError {
    NoValue(String),
    DeviceLto(String),
    ChangesOutput(String),
    ShellSyntax(char, String),
    Targets(ParseError),
}

impl fmt::Display for FlagError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoValue(flag) => write!(f, "`{flag}` lacks its value"),
            Self::DeviceLto(flag) => {
                write!(
                    f,
                    "`{flag}` asks for device LTO, which cudalock does not support"
                )
            }
            Self::ChangesOutput(flag) => write!(
                f,
                "`{flag}` would change what nvcc writes, which `compile` and its kin decide"
            ),
            Self::ShellSyntax(character, flag) => write!(
                f,
                "nvcc would hand the `{character}` in `{flag}` to a shell; `.define()` and `.include()` take any text"
            ),
            Self::Targets(error) => error.fmt(f),
        }
    }
}

/// nvcc flags, grouped by what they mean to cudalock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub ccbin: Option<String>,
    pub targets: Option<TargetList>,
    pub includes: Vec<String>,
    pub options_files: Vec<String>,
    pub rdc: bool,
    /// `none`, `shared` or `static`, from `--cudart`.
    pub cudart: Option<String>,
    /// Those of NVIDIA's libraries that `-l` names.
    pub libraries: Vec<String>,
    /// The folders of `-L`.
    pub library_folders: Vec<String>,
    /// The remaining flags, which are passed to nvcc unchanged.
    pub rest: Vec<String>,
}

/// The options that would change what kind of file nvcc writes, or where.
const OUTPUT_OPTIONS: [&str; 17] = [
    "-o",
    "-odir",
    "-ptx",
    "-cubin",
    "-fatbin",
    "-cuda",
    "-optix-ir",
    "-ltoir",
    "-E",
    "-M",
    "-MM",
    "-MF",
    "-MT",
    "-lib",
    "-dlink",
    "-dryrun",
    "-keep-dir",
];

impl Flags {
    /// Picks out of `args` the flags that cudalock interprets, and refuses those that cannot work.
    pub fn parse(args: &[String]) -> Result<Self, FlagError> {
        let mut flags = Self::default();
        let (mut arch, mut codes) = (None, Vec::new());
        let line = CommandLine::parse(args);
        for argument in &line.arguments {
            let typed = || {
                let name = argument.words[0].split(['=', ' ']).next();
                name.unwrap_or_default().to_owned()
            };
            if argument.is(&LTO_OPTIONS) {
                return Err(FlagError::DeviceLto(typed()));
            } else if argument.is(&OUTPUT_OPTIONS) {
                return Err(FlagError::ChangesOutput(typed()));
            } else if argument.lacks_value() {
                return Err(FlagError::NoValue(typed()));
            }
            let value = argument.value.as_deref().unwrap_or_default();
            match argument.name.as_str() {
                "-ccbin" => flags.ccbin = Some(text::trim_quotes(value).to_owned()),
                "-arch" => arch = Some(text::trim_quotes(value)),
                "-code" => codes.push(value),
                "-gencode" => flags.add_targets(value)?,
                "-I" => flags.includes.extend(argument.items()),
                "-optf" => flags.options_files.extend(argument.items()),
                "-rdc" => flags.rdc = value == "true",
                "-dc" => flags.rdc = true,
                "-cudart" => match text::trim_quotes(value) {
                    kind @ ("none" | "shared" | "static") => flags.cudart = Some(kind.to_owned()),
                    // nvcc judges any other value.
                    other => flags.rest.push(format!("--cudart={other}")),
                },
                "-l" => flags.add_libraries(value),
                "-L" => flags.library_folders.extend(argument.items()),
                // cudalock supplies these itself, where they apply.
                "-t" | "-c" | "-fPIC" | "-fpic" | "-MD" | "-MMD" => {}
                "" if value.trim().is_empty() => {}
                _ if argument.is_for_another_tool() && argument.value.is_some() => {
                    if argument.name == "-Xlinker" {
                        for word in text::items(value) {
                            flags.add_libraries(word.strip_prefix("-l").unwrap_or_default());
                        }
                    }
                    flags.rest.extend([typed(), value.to_owned()]);
                }
                _ => flags.rest.extend_from_slice(&argument.words),
            }
        }
        match (arch, codes.join(",")) {
            (None, _) if codes.is_empty() => {}
            (Some(arch), _) if codes.is_empty() => flags.add_arch(arch)?,
            (Some(arch), codes) if Arch::parse(arch).is_some() => {
                flags.add_targets(&format!("arch={arch},{codes}"))?
            }
            (_, codes) => flags.add_targets(&codes)?,
        }
        Ok(flags)
    }

    fn add_libraries(&mut self, list: &str) {
        for name in text::items(list) {
            let file = format!("lib{}.so", libraries::base_name(name));
            // A reserved library with no functions of its own, such as `cudadevrt`, is linked
            // wherever it is needed.
            if libraries::of_file(&file)
                .is_some_and(|library| library.prefix.is_some() || !library.is_reserved)
            {
                self.libraries.push(name.to_owned());
            }
        }
    }

    /// The runtime that nvcc would link, if the flags say. A library of `-l` comes before the one of
    /// `--cudart` on its link line.
    pub fn runtime(&self) -> Option<&str> {
        let named = self.libraries.iter().find_map(|name| match name.as_str() {
            "cudart" => Some("shared"),
            "cudart_static" => Some("static"),
            _ => None,
        });
        named.or(self.cudart.as_deref())
    }

    fn add_targets(&mut self, list: &str) -> Result<(), FlagError> {
        // Makefiles write `code=\"sm_80,compute_80\"`, for a shell that is not here.
        let list = list.replace("\\\"", "\"");
        let request = TargetList::parse(&list, BareNumber::Sass).map_err(FlagError::Targets)?;
        self.targets.get_or_insert_default().extend(&request);
        Ok(())
    }

    /// `-arch=sm_80` alone stands for machine code and PTX. With a suffix, as in `sm_90a` or
    /// `compute_100f`, it also stands for PTX without that suffix.
    fn add_arch(&mut self, typed: &str) -> Result<(), FlagError> {
        let arch = Arch::parse(typed);
        match arch {
            Some(_) if typed.starts_with("sm") => self.add_targets(&format!("{typed}+PTX"))?,
            _ => self.add_targets(typed)?,
        }
        let list = self.targets.get_or_insert_default();
        list.ptx_of_major = list.all;
        if let Some(arch) = arch.filter(|arch| arch.suffix != Suffix::None) {
            list.targets.add_ptx(arch.capability.into(), true);
        }
        Ok(())
    }

    /// Whether any of the options with these short names goes to nvcc or to the host compiler.
    pub fn has(&self, names: &[&str]) -> bool {
        let line = CommandLine::parse(&self.rest);
        let for_host = line.for_host_compiler();
        line.has(names) || for_host.iter().any(|word| names.contains(&word.as_str()))
    }
}

/// Whether `args` have nvcc read every source as CUDA, whatever its extension.
pub fn force_cuda(args: &[String]) -> bool {
    CommandLine::parse(args).value("-x") == Some("cu")
}

/// The folders that a host compiler's `words` add to its search for headers.
pub fn header_folders(words: &[String]) -> Vec<String> {
    host_values(words, &["-I", "-isystem", "-iquote", "-idirafter"])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Flags {
        Flags::parse(&words(line)).unwrap()
    }

    #[test]
    fn targets_mean_what_they_mean_to_nvcc() {
        for (line, targets) in [
            ("-arch=sm_80", "8.0+PTX"),
            ("-arch compute_80", "compute_80"),
            ("--gpu-architecture=compute_80 -code=sm_80,sm_86", "8.0;8.6"),
            (
                "-gencode arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=[compute_80]",
                "compute_80;9.0a",
            ),
        ] {
            assert_eq!(
                parse(line).targets.unwrap().targets.to_string(),
                targets,
                "{line}"
            );
        }
    }

    #[test]
    fn only_nvidias_libraries_are_picked_out() {
        let flags = parse(
            "-lineinfo -lm -lcuda -l cublas,z --library=nppig -Xlinker -lcurand_static -lcudadevrt -L/a -L /b",
        );
        assert_eq!(
            flags.libraries,
            ["cuda", "cublas", "nppig", "curand_static"]
        );
        assert_eq!(flags.library_folders, ["/a", "/b"]);
        assert!(flags.has(&["-lineinfo"]));
    }

    #[test]
    fn another_tools_flags_are_left_alone() {
        let flags = parse("-Xptxas -arch=sm_50 -Xcompiler=-I/x -I/a=b,/c -ccbin=/g++ -t0 -O2");
        assert_eq!(
            flags.rest,
            ["-Xptxas", "-arch=sm_50", "-Xcompiler", "-I/x", "-O2"]
        );
        assert_eq!(flags.includes, ["/a=b", "/c"]);
        assert_eq!(
            (flags.ccbin.as_deref(), flags.targets),
            (Some("/g++"), None)
        );
    }

    #[test]
    fn a_flag_that_cannot_work_is_named() {
        let error = |line| Flags::parse(&words(line)).unwrap_err().to_string();
        assert_eq!(error("-O3 -ccbin"), "`-ccbin` lacks its value");
        assert!(error("--ptx").starts_with("`--ptx` would change"));
    }
}
