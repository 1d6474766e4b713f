//! Choosing a toolkit. A broken explicit choice is an error; a broken guess is noted and skipped.

use std::path::{Path, PathBuf};

use super::{Context, Purpose};
use crate::build::install::{self, Progress};
use crate::build::outcome::{Findings, Stop};
use crate::judge::needs::{Needs, Suits};
use crate::judge::toolkit::{how_to_get, mixed};
use crate::model::{Code, Finding, Release, order};
use crate::observe::search::{self, Guesses, Place};
use crate::observe::toolkit::{Prober, Toolkit};
use crate::observe::{Setting, fetched, files};

const FETCHED: &str = "among the toolkits that cudalock fetched";

/// An nvcc that was considered.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub nvcc: PathBuf,
    /// Completes "found ...", as in "on `PATH`".
    pub origin: String,
    pub release: Option<Release>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Chosen,
    /// Would do, but an earlier one won.
    Shadowed,
    /// With the end of a sentence about it.
    Rejected(String),
}

impl Candidate {
    fn sentence(&self) -> String {
        let release = self
            .release
            .map(|it| format!("CUDA {it}, "))
            .unwrap_or_default();
        let verdict = match &self.verdict {
            Verdict::Chosen => "is used",
            Verdict::Shadowed => "comes later",
            Verdict::Rejected(reason) => reason,
        };
        format!(
            "{} ({release}found {}) {verdict}",
            self.nvcc.display(),
            self.origin
        )
    }
}

/// A candidate, and all that examining it gave.
struct Examined {
    place: Place,
    toolkit: Result<Toolkit, String>,
    suits: Option<Suits>,
    mixed: Option<Finding>,
}

impl Examined {
    fn new(place: Place, prober: &Prober, needs: &Needs) -> Self {
        let toolkit = prober.probe(&place.nvcc);
        let suits = toolkit.as_ref().ok().map(|it| needs.judge(it.release));
        let mixed = toolkit.as_ref().ok().and_then(mixed);
        Self {
            place,
            toolkit,
            suits,
            mixed,
        }
    }

    /// Lower is better. Up to 1 it works; up to 3 it is taken only so that its fault can be reported.
    fn grade(&self) -> u8 {
        match (&self.suits, &self.mixed) {
            (Some(Suits::Fully), None) => 0,
            (Some(Suits::Partly(_)), None) => 1,
            (Some(Suits::Fully | Suits::Partly(_)), Some(_)) => 2,
            (Some(Suits::NotTheRuntime(_)), _) => 3,
            (Some(Suits::NotTheRequirement(_)) | None, _) => UNUSABLE,
        }
    }

    fn candidate(&self, chosen: bool) -> Candidate {
        let verdict = match (&self.toolkit, &self.suits) {
            _ if chosen => Verdict::Chosen,
            (Err(reason), _) => Verdict::Rejected(reason.clone()),
            _ if self.mixed.is_some() => {
                Verdict::Rejected("has parts from different releases".to_owned())
            }
            (
                _,
                Some(
                    Suits::Partly(why) | Suits::NotTheRuntime(why) | Suits::NotTheRequirement(why),
                ),
            ) => Verdict::Rejected(why.clone()),
            _ => Verdict::Shadowed,
        };
        let Place { nvcc, origin } = self.place.clone();
        Candidate {
            nvcc,
            origin,
            release: self.toolkit.as_ref().ok().map(|it| it.release),
            verdict,
        }
    }
}

const UNUSABLE: u8 = 4;

/// The toolkit, and words for how it was found. `runtime` is the file that the build is tied to, if any.
pub(super) fn choose(
    context: &Context,
    prober: &Prober,
    needs: &Needs,
    runtime: Option<&Path>,
    candidates: &mut Vec<Candidate>,
    findings: &mut Findings,
) -> Result<(Toolkit, String), Stop> {
    let explicit = search::explicit(context.env);
    let mut examined = Vec::new();
    let mut tried = Vec::new();
    if let Some(setting) = &explicit {
        let place = Place {
            nvcc: named(context, setting, needs)?,
            origin: format!("through {setting}"),
        };
        examined.push(Examined::new(place, prober, needs));
    }
    if explicit.is_none() || context.purpose == Purpose::Survey {
        let guesses = guesses(context, needs, runtime)?;
        for place in guesses.places {
            if context.purpose != Purpose::Survey && examined.iter().any(|it| it.grade() == 0) {
                break;
            }
            if examined
                .iter()
                .all(|it| files::real(&it.place.nvcc) != files::real(&place.nvcc))
            {
                examined.push(Examined::new(place, prober, needs));
            }
        }
        tried = guesses.tried;
    }
    let wants_another = explicit.is_none() && examined.iter().all(|it| it.grade() > 1);
    if wants_another && let Some(nvcc) = fetch(context, needs, findings)? {
        examined.push(Examined::new(
            Place {
                nvcc,
                origin: FETCHED.to_owned(),
            },
            prober,
            needs,
        ));
    }

    let eligible = if explicit.is_some() {
        1
    } else {
        examined.len()
    };
    let best = (0..eligible)
        .filter(|&it| examined[it].grade() < UNUSABLE)
        .min_by_key(|&it| examined[it].grade());
    candidates.extend(
        examined
            .iter()
            .enumerate()
            .map(|(index, it)| it.candidate(Some(index) == best)),
    );
    let Some(best) = best else {
        return Err(not_found(
            context,
            explicit.as_ref(),
            &candidates[..eligible],
            &tried,
            needs,
        )
        .into());
    };

    let passed_over = candidates[..best].iter().filter(|it| it.origin != FETCHED);
    let notes: Vec<String> = passed_over.map(Candidate::sentence).collect();
    let Examined {
        place,
        toolkit,
        mixed,
        ..
    } = examined.swap_remove(best);
    let toolkit = toolkit.map_err(|reason| Finding::error(Code::ToolkitNotFound, reason))?;
    if !notes.is_empty() {
        let message = format!(
            "using nvcc {} ({}), the first that fits",
            toolkit.release,
            place.nvcc.display()
        );
        findings.add([Finding::remark(Code::Choice, message).with_notes(notes)]);
    }
    findings.add(mixed);
    findings.add(explicit.and_then(|setting| shadowed(context, prober, &setting, &toolkit)));
    Ok((toolkit, format!("found {}", place.origin)))
}

fn named(context: &Context, setting: &Setting, needs: &Needs) -> Result<PathBuf, Finding> {
    let nvcc = if setting.is_off() {
        Err("nvcc is turned off".to_owned())
    } else {
        search::named_by(context.env, setting)
    };
    nvcc.map_err(|reason| {
        with_remedies(
            setting.refuse(Code::ToolkitNotFound, reason),
            Some(setting),
            needs,
        )
    })
}

fn guesses(context: &Context, needs: &Needs, runtime: Option<&Path>) -> Result<Guesses, Finding> {
    let mut guesses = Guesses::make(context.env, runtime);
    let mut own = fetched::list(context.env, &fetched::home(context.env)?);
    if let Some(permission) = context.settings.install {
        own.retain(|(release, _)| permission.covers(*release));
    }
    order::sort_by_key(&mut own, |(release, _)| needs.rank(*release));
    guesses.add(
        own.into_iter().map(|(_, nvcc)| nvcc).collect(),
        FETCHED.to_owned(),
    );
    Ok(guesses)
}

/// Fetches a toolkit, if that is permitted and one would fit.
fn fetch(
    context: &Context,
    needs: &Needs,
    findings: &mut Findings,
) -> Result<Option<PathBuf>, Finding> {
    let Some(permission) = context.settings.install else {
        return Ok(None);
    };
    let fits = |release: &Release| matches!(needs.judge(*release), Suits::Fully | Suits::Partly(_));
    let Some(release) = permission
        .exact()
        .or_else(|| needs.best_to_fetch(permission.major))
        .filter(fits)
    else {
        let message = "`CUDALOCK_INSTALL` permits no release that fits and can be fetched";
        findings.add([Finding::remark(Code::Choice, message)]);
        return Ok(None);
    };
    if context.purpose == Purpose::Survey {
        let message = format!("a build would fetch CUDA {release}, as `CUDALOCK_INSTALL` permits");
        findings.add([Finding::remark(Code::Choice, message)]);
        return Ok(None);
    }
    let nvcc = install::fetch(context.env, release, Progress::BuildScript)?;
    let message = format!(
        "fetched CUDA {release}, as `CUDALOCK_INSTALL` permits: {}",
        nvcc.display()
    );
    findings.add([Finding::remark(Code::Choice, message).note(install::LICENCE)]);
    Ok(Some(nvcc))
}

fn not_found(
    context: &Context,
    explicit: Option<&Setting>,
    candidates: &[Candidate],
    tried: &[String],
    needs: &Needs,
) -> Finding {
    let finding = match (explicit, &needs.requirement) {
        (Some(setting), _) => setting.refuse(Code::ToolkitNotFound, "that nvcc cannot be used"),
        (None, Some((_, origin))) => Finding::error(
            Code::ToolkitNotFound,
            format!("found no nvcc that meets {origin}"),
        ),
        (None, None) => Finding::error(
            Code::ToolkitNotFound,
            "found no working nvcc, CUDA's compiler",
        ),
    };
    let mut finding = finding.with_notes(candidates.iter().map(Candidate::sentence));
    if explicit.is_none() {
        finding = finding
            .note(format!(
                "none of these is set: {}",
                search::VARIABLES.join(", ")
            ))
            .with_notes(tried.iter().map(|place| format!("looked {place}")));
    }
    if context.platform.host.contains("-apple-") {
        return finding.note("NVIDIA makes no CUDA toolkit for macOS");
    }
    with_remedies(finding, explicit, needs)
}

fn with_remedies(finding: Finding, explicit: Option<&Setting>, needs: &Needs) -> Finding {
    let point = match explicit {
        Some(setting) => format!(
            "correct `{0}`, or unset it so that cudalock searches: `unset {0}`",
            setting.origin
        ),
        None => {
            "if you have a toolkit, name its compiler: `export CUDALOCK_NVCC=/path/to/bin/nvcc`"
                .to_owned()
        }
    };
    let fetch = needs.best_to_fetch(None).map(|release| {
        format!("to fetch one, with no root: `cargo cudalock install {release}`, or build with `CUDALOCK_INSTALL=auto`")
    });
    let by_hand = needs.runtime.filter(|_| fetch.is_none()).map(how_to_get);
    finding
        .help(point)
        .with_remedies(fetch)
        .with_remedies(by_hand)
}

/// `shadowed-nvcc`, where another tool's variable won and `PATH` or a weaker variable disagrees.
fn shadowed(
    context: &Context,
    prober: &Prober,
    winner: &Setting,
    toolkit: &Toolkit,
) -> Option<Finding> {
    if winner.origin == search::VARIABLES[0] {
        return None;
    }
    let env = context.env;
    let settings = search::VARIABLES
        .iter()
        .filter_map(|name| env.setting(name))
        .filter(|it| it != winner);
    let named = settings.filter_map(|it| Some((search::named_by(env, &it).ok()?, it.to_string())));
    let others = named.chain(env.program("nvcc").map(|nvcc| (nvcc, "`PATH`".to_owned())));
    let differing: Vec<String> = others
        .filter(|(nvcc, _)| files::real(nvcc) != files::real(&toolkit.nvcc))
        .filter_map(|(nvcc, origin)| {
            let release = prober.version(&nvcc).ok()?.0;
            (release != toolkit.release)
                .then(|| format!("{origin} gives CUDA {release} ({})", nvcc.display()))
        })
        .collect();
    (!differing.is_empty()).then(|| {
        let message = format!("building with CUDA {} from `{}`, but {}", toolkit.release, winner.origin, differing.join(", and "));
        Finding::warning(Code::ShadowedNvcc, message)
            .note(format!("{winner} gives {}", toolkit.nvcc.display()))
            .note("other crates and tools may pick the other one, and `nvcc --version` may not show the one in use")
            .help(format!("make them agree, or settle it: `export CUDALOCK_NVCC={}`", crate::model::text::shell_word(toolkit.nvcc.display())))
    })
}
