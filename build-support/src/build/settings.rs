//! Builder calls and variables, merged by the one rule of precedence: `CUDALOCK_*` variables, then
//! builder calls, then other tools' variables.

use std::path::PathBuf;
use std::time::Duration;

use super::outcome::{Findings, Stop};
use super::{Build, quoting};
use crate::judge::gencode::{Limit, Wish};
use crate::judge::launch::KnownDriver;
use crate::judge::needs::Requirement;
use crate::model::{Bare, Code, Driver, Finding, Release, Request, Support, text};
use crate::observe::{Env, Setting, Watch, search};
use crate::read::flags::{self, Flags};

/// Other tools' target lists, strongest first.
const LISTS: [(&str, Bare); 3] = [
    ("CUDAARCHS", Bare::SassAndPtx),
    ("TORCH_CUDA_ARCH_LIST", Bare::Sass),
    ("CUDA_COMPUTE_CAP", Bare::SassAndPtx),
];

/// Which toolkit may be fetched: any, one of a major release, or one exact release.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permission {
    pub major: Option<u32>,
    pub minor: Option<u32>,
}

impl Permission {
    pub fn parse(typed: &str) -> Result<Self, String> {
        if ["auto", "1", "true", "yes", "on"]
            .iter()
            .any(|it| typed.eq_ignore_ascii_case(it))
        {
            return Ok(Self::default());
        }
        let (major, minor) = Release::parse_partial(typed).map_err(|reason| {
            format!("{reason}, nor `auto`{}", text::suggestion(typed, ["auto"]))
        })?;
        Ok(Self {
            major: Some(major),
            minor,
        })
    }

    pub fn exact(self) -> Option<Release> {
        Some(Release::new(self.major?, self.minor?))
    }

    pub fn covers(self, release: Release) -> bool {
        self.major.is_none_or(|it| it == release.major())
            && self.minor.is_none_or(|it| it == release.minor())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub timeout: Duration,
    /// `NVCC_PREPEND_FLAGS`, the builder's flags and `NVCC_APPEND_FLAGS` as one.
    pub flags: Flags,
    pub includes: Vec<PathBuf>,
    /// A host compiler that was named for CUDA in particular.
    pub ccbin: Option<Setting>,
    pub wish: Option<Wish>,
    pub limit: Option<Limit>,
    pub requirement: Option<(Requirement, String)>,
    pub driver: Option<KnownDriver>,
    pub cudart: Option<Setting>,
    pub host: Option<Setting>,
    pub install: Option<Permission>,
}

impl Settings {
    /// Reads everything, and reports all that is wrong at once.
    pub fn read(build: &Build, env: &Env, findings: &mut Findings) -> Result<Self, Stop> {
        let policy = env.extend_policy(&mut findings.policy);
        findings.keep(policy);
        let mut settings = Self {
            timeout: findings.keep(env.timeout()).unwrap_or_default(),
            cudart: env.setting("CUDALOCK_CUDART").or(build.cudart.clone()),
            host: env.setting("CUDALOCK_HOST").or(build.host.clone()),
            ..Self::default()
        };
        settings.limit = build
            .supported
            .as_ref()
            .and_then(|it| findings.keep(limit(it)));
        settings.requirement = build.require.as_ref().and_then(|setting| {
            Some((
                findings.keep(setting.parse(Requirement::parse))?,
                setting.to_string(),
            ))
        });
        settings.driver = env.setting("CUDALOCK_DRIVER").and_then(|setting| {
            let driver = findings.keep(setting.parse(Driver::parse))?;
            Some(KnownDriver {
                driver,
                evidence: format!("the driver comes from {setting}"),
            })
        });
        if let Some(std) = build.std.as_ref().map(|it| Setting::new(".std()", it)) {
            findings.keep(std.parse(|std| quoting::check_flags(&[format!("-std={std}")])));
        }
        let install = env.setting("CUDALOCK_INSTALL").filter(|it| !it.is_off());
        settings.install = install.and_then(|it| findings.keep(it.parse(Permission::parse)));

        let variable = |name| {
            env.raw(name)
                .map(|it| Setting::new(name, it.to_string_lossy().trim()))
        };
        let mut from_variable = |name| {
            let setting = variable(name)?;
            findings.keep(FlagSet::read(env, flags::words(&setting.value), setting))
        };
        let (prepend, append) = (
            from_variable("NVCC_PREPEND_FLAGS"),
            from_variable("NVCC_APPEND_FLAGS"),
        );
        let with_nvcc = search::explicit(env).and_then(|setting| {
            findings.keep(FlagSet::read(
                env,
                search::arguments(env, &setting),
                setting,
            ))
        });
        let own = Setting::new(".flag()", build.flags.join(" "));
        let own = findings.keep(FlagSet::read(env, build.flags.clone(), own));
        settings.read_targets(
            build,
            env,
            own.as_ref(),
            [&prepend, &with_nvcc, &append],
            findings,
        );

        // As in nvcc, the last `-ccbin` wins, and any of them beats `NVCC_CCBIN`.
        let in_flags = [&own, &append, &with_nvcc, &prepend]
            .into_iter()
            .flatten()
            .find_map(FlagSet::ccbin);
        let in_variables = || {
            env.setting("NVCC_CCBIN")
                .or_else(|| env.setting("CUDAHOSTCXX"))
        };
        settings.ccbin = env
            .setting("CUDALOCK_CCBIN")
            .or(in_flags)
            .or_else(in_variables);

        settings.flags.rdc = build.rdc;
        for (index, set) in [prepend, with_nvcc, own, append].into_iter().enumerate() {
            if index == 2 {
                settings.includes.extend(build.includes.iter().cloned());
            }
            let flags = set.map(|it| it.flags).unwrap_or_default();
            settings
                .includes
                .extend(flags.includes.iter().map(PathBuf::from));
            settings.flags.rdc |= flags.rdc;
            settings.flags.rest.extend(flags.rest);
        }
        findings.gate()?;
        Ok(settings)
    }

    /// The strongest list counts. Targets in nvcc's own variables add to it, as they would in nvcc.
    fn read_targets(
        &mut self,
        build: &Build,
        env: &Env,
        own: Option<&FlagSet>,
        added: [&Option<FlagSet>; 3],
        findings: &mut Findings,
    ) {
        let mut read = |setting: Setting, bare| findings.keep(wish(&setting, bare));
        let mut wishes: Vec<Wish> = Vec::new();
        if let Some(setting) = env.setting("CUDALOCK_ARCHS") {
            wishes.extend(read(setting, Bare::Sass));
        } else {
            wishes.extend(build.archs.clone().and_then(|it| read(it, Bare::Sass)));
            wishes.extend(own.and_then(FlagSet::wish));
            if wishes.is_empty() {
                let other = LISTS
                    .iter()
                    .find_map(|&(name, bare)| Some((env.setting(name)?, bare)));
                wishes.extend(other.and_then(|(setting, bare)| read(setting, bare)));
            }
        }
        wishes.extend(added.into_iter().flatten().filter_map(FlagSet::wish));
        self.wish = wishes.into_iter().reduce(|mut all, more| {
            all.request.extend(&more.request);
            all.origin = format!("{} and {}", all.origin, more.origin);
            all
        });
    }

    /// Whether the list says that this machine's GPUs and driver are beside the point.
    pub fn skips_detection(&self) -> bool {
        self.wish
            .as_ref()
            .is_some_and(|it| !it.request.native && (it.request.portable || it.request.all))
    }
}

fn wish(setting: &Setting, bare: Bare) -> Result<Wish, Finding> {
    let request = Request::parse(&setting.value, bare).map_err(|reason| {
        setting
            .refuse(Code::UnsupportedArch, reason)
            .help("write compute capabilities, as in `8.0;8.6;9.0+PTX`, or `native`, or `portable`")
    })?;
    Ok(Wish {
        request,
        origin: setting.to_string(),
    })
}

pub fn limit(setting: &Setting) -> Result<Limit, Finding> {
    let support = Support::parse(&setting.value)
        .map_err(|reason| setting.refuse(Code::UnsupportedArch, reason))?;
    Ok(Limit {
        support,
        origin: setting.to_string(),
    })
}

/// The flags from one place.
pub struct FlagSet {
    pub flags: Flags,
    setting: Setting,
}

impl FlagSet {
    /// Options files are read here, so that what they hold is judged and counts for the cache.
    pub fn read(env: &Env, mut args: Vec<String>, setting: Setting) -> Result<Self, Finding> {
        let refuse = |reason: String| {
            let code = if reason.contains("GPU target") {
                Code::UnsupportedArch
            } else {
                Code::InvalidSetting
            };
            setting.refuse(code, reason)
        };
        let named = Flags::parse(&args).map_err(refuse)?.options_files;
        for file in named.iter().map(|it| env.cwd().join(it)) {
            let text = std::fs::read_to_string(&file)
                .map_err(|error| refuse(format!("{} cannot be read: {error}", file.display())))?;
            args.extend(flags::words(&text));
            env.watch(Watch::File(file));
        }
        let flags = Flags::parse(&args).map_err(refuse)?;
        if flags.options_files != named {
            return Err(refuse(
                "an options file names another, which cudalock does not follow".to_owned(),
            ));
        }
        quoting::check_flags(&flags.rest).map_err(refuse)?;
        Ok(Self { flags, setting })
    }

    fn wish(&self) -> Option<Wish> {
        Some(Wish {
            request: self.flags.targets.clone()?,
            origin: self.setting.to_string(),
        })
    }

    fn ccbin(&self) -> Option<Setting> {
        let origin = match self.setting.origin.as_str() {
            ".flag()" => ".flag(\"-ccbin\").flag()".to_owned(),
            variable => format!("{variable}: -ccbin"),
        };
        Some(Setting::new(origin, self.flags.ccbin.clone()?))
    }
}
