//! Choosing targets: from what was asked for or detected, what the code supports and what nvcc has.

use std::collections::BTreeMap;

use crate::model::{
    Arch, BareNumber, Capability, Code, Finding, Gpu, Release, Setting, Suffix, Support,
    TargetList, Targets, known, order, text,
};
use crate::rules::flags::virtual_arch_replaced;
use crate::rules::remedies::get_nvcc;

/// A target list, and the settings that it comes from.
#[derive(Clone, Debug)]
pub struct RequestedTargets {
    pub list: TargetList,
    pub settings: Vec<Setting>,
}

impl RequestedTargets {
    pub fn parse(setting: Setting, bare: BareNumber) -> Result<Self, Finding> {
        let list = TargetList::parse(&setting.value, bare).map_err(|reason| {
            setting.refuse(Code::UnsupportedArch, reason).help(
                "write compute capabilities, as in `8.0;8.6;9.0+PTX`, or `native`, or `portable`",
            )
        })?;
        let settings = vec![setting];
        Ok(Self { list, settings })
    }

    /// Both lists as one.
    pub fn and(mut self, other: Self) -> Self {
        self.list.extend(&other.list);
        self.settings.extend(other.settings);
        self
    }

    /// Names the settings that the list comes from, for a message.
    pub fn origin(&self) -> String {
        text::join(&self.settings, " and ")
    }
}

/// What some code supports, and the setting that says so.
#[derive(Clone, Debug)]
pub struct SupportedTargets {
    pub support: Support,
    pub setting: Setting,
}

impl SupportedTargets {
    pub fn parse(setting: &Setting) -> Result<Self, Finding> {
        let support = Support::parse(&setting.value)
            .map_err(|reason| setting.refuse(Code::UnsupportedArch, reason))?;
        let setting = setting.clone();
        Ok(Self { support, setting })
    }
}

/// All that the choice depends on.
pub struct TargetFacts<'a> {
    pub nvcc: Release,
    pub capabilities: &'a [Capability],
    /// With no list, the GPUs decide.
    pub requested: Option<&'a RequestedTargets>,
    pub gpus: &'a [Gpu],
    pub limits: &'a [&'a SupportedTargets],
}

/// Returns the targets and the findings about them. The targets are usable unless a finding is an
/// error.
pub fn choose(facts: &TargetFacts) -> (Targets, Vec<Finding>) {
    let mut chooser = Chooser {
        facts,
        targets: Targets::default(),
        findings: Vec::new(),
        dropped: Vec::new(),
        changed: Vec::new(),
    };
    let detect = TargetList {
        native: true,
        ..TargetList::default()
    };
    let request = facts.requested.map_or(&detect, |requested| &requested.list);
    chooser.add_listed(&request.targets);
    if request.native {
        chooser.add_gpus();
    }
    if request.all || request.portable || (request.native && facts.gpus.is_empty()) {
        chooser.add_portable_or_all(request.all, request.ptx_of_major);
    }
    chooser.finish()
}

struct Chooser<'a> {
    facts: &'a TargetFacts<'a>,
    targets: Targets,
    findings: Vec<Finding>,
    /// What the limits removed.
    dropped: Vec<String>,
    /// What the limits replaced.
    changed: Vec<String>,
}

impl Chooser<'_> {
    fn nvcc_has(&self, arch: Arch) -> bool {
        self.facts.capabilities.contains(&arch.capability)
            && known::takes_suffix(self.facts.nvcc, arch)
    }

    /// Applies every limit to `arch` in turn. `None` if any of them excludes it.
    fn adapt(&self, arch: Arch) -> Option<Arch> {
        self.facts
            .limits
            .iter()
            .try_fold(arch, |arch, limit| limit.support.adapt(arch))
    }

    /// Like `adapt`, and records a dropped or replaced target under `name`, to tell the user.
    fn adapt_and_record(&mut self, wanted: Arch, name: String) -> Option<Arch> {
        let adapted = self.adapt(wanted);
        match adapted {
            None => self.dropped.push(name),
            Some(arch) if arch != wanted => self.changed.push(format!("{name} is built as {arch}")),
            Some(_) => {}
        }
        adapted
    }

    /// Every architecture that both nvcc and the code have, lowest first.
    fn buildable(&self) -> Vec<Arch> {
        let adapted = self
            .facts
            .capabilities
            .iter()
            .filter_map(|&capability| self.adapt(capability.into()));
        let mut archs: Vec<Arch> = adapted.filter(|&arch| self.nvcc_has(arch)).collect();
        order::sort(&mut archs);
        archs.dedup();
        archs
    }

    fn add_listed(&mut self, listed: &Targets) {
        let named = listed.without_implied_ptx();
        for wanted in named.archs() {
            let Some(arch) = self.adapt_and_record(wanted, wanted.to_string()) else {
                continue;
            };
            if !self.nvcc_has(arch) {
                let origin = self
                    .facts
                    .requested
                    .map(|requested| format!("it comes from {}", requested.origin()));
                let finding = self.unsupported_arch_error(
                    arch,
                    &format!("target {arch} ({})", arch.sm()),
                    origin,
                );
                self.findings.push(finding);
            }
            for from in named.virtuals_of(wanted) {
                let is_kept = arch == wanted && from != wanted && self.can_make(arch, from);
                self.targets
                    .add_sass(arch, if is_kept { from } else { arch });
            }
            if named.ptx.contains(&wanted) {
                self.targets.add_ptx(arch, false);
            }
        }
        for &plain in &listed.implied_ptx {
            if self.adapt(plain) == Some(plain) {
                self.targets.add_ptx(plain, true);
            }
        }
    }

    /// Whether both the code and nvcc allow `real` to be made from another virtual architecture than
    /// its own. If not, the user is told.
    fn can_make(&mut self, real: Arch, from: Arch) -> bool {
        if self.adapt(from) != Some(from) {
            let (own, asked) = (real.compute(), from.compute());
            self.changed
                .push(format!("{real} is built from {own} and not from {asked}"));
            return false;
        }
        let fits = from.ptx_runs_on(real.capability) && from.suffix <= real.suffix;
        let is_possible = fits && self.nvcc_has(from);
        if !is_possible && self.nvcc_has(real) {
            let origin = self.facts.requested.map(RequestedTargets::origin);
            self.findings
                .push(virtual_arch_replaced(self.facts.nvcc, real, from, origin));
        }
        is_possible
    }

    fn add_gpus(&mut self) {
        let mut newest = None;
        for gpu in self.facts.gpus {
            let Some(arch) =
                self.adapt_and_record(gpu.capability.into(), format!("this machine's GPU {gpu}"))
            else {
                continue;
            };
            if self.nvcc_has(arch) {
                self.targets.add_sass(arch, arch);
                newest = Some(arch);
            } else {
                self.add_closest(gpu, arch);
            }
        }
        // PTX for an `a` target runs nowhere that its machine code does not.
        if let Some(arch) = newest.filter(|arch| arch.suffix != Suffix::Specific) {
            self.targets.add_ptx(arch, false);
        }
    }

    /// For a GPU that nvcc does not know: the closest code that runs on it.
    fn add_closest(&mut self, gpu: &Gpu, wanted: Arch) {
        let buildable = self.buildable();
        let sass = buildable
            .iter()
            .copied()
            .filter(|arch| arch.sass_runs_on(gpu.capability));
        let ptx = buildable
            .iter()
            .copied()
            .filter(|arch| arch.ptx_runs_on(gpu.capability));
        let closest = Targets {
            sass: order::set_of(sass.max()),
            ptx: order::set_of(ptx.max()),
            ..Targets::default()
        };
        if closest.is_empty() {
            let finding =
                self.unsupported_arch_error(wanted, &format!("this machine's GPU, {gpu}"), None);
            self.findings.push(finding);
            return;
        }
        let message = format!(
            "nvcc {} does not know this machine's GPU, {gpu}, so it gets the closest code that runs on it: {closest}",
            self.facts.nvcc
        );
        let newer = known::releases_with(wanted)
            .into_iter()
            .find(|&release| release > self.facts.nvcc);
        let remedy = newer.map(|release| {
            get_nvcc(release).after(format!("for its own machine code, use CUDA {release}: "))
        });
        self.findings
            .push(Finding::warning(Code::UnsupportedArch, message).with_remedies(remedy));
        self.targets.extend(&closest);
    }

    /// Machine code for every architecture, or for the first of each major; PTX for the newest.
    fn add_portable_or_all(&mut self, all: bool, ptx_of_major: bool) {
        let buildable = self.buildable();
        let mut first_of_each_major: BTreeMap<u32, Arch> = BTreeMap::default();
        // A Tegra's code runs on no other GPU, so it stands for its major only if nothing else can.
        let (tegras, others): (Vec<Arch>, Vec<Arch>) = buildable
            .iter()
            .partition(|arch| arch.capability.is_tegra());
        for arch in others
            .into_iter()
            .chain(tegras)
            .filter(|arch| arch.suffix != Suffix::Specific)
        {
            first_of_each_major
                .entry(arch.capability.major)
                .or_insert(arch);
        }
        let is_listed = |arch: &Arch| {
            self.facts
                .limits
                .iter()
                .any(|limit| limit.support.listed().contains(arch))
        };
        let newest_major = first_of_each_major.values().next_back().copied();
        let chosen: Vec<Arch> = buildable
            .into_iter()
            .filter(|arch| all || is_listed(arch))
            .chain(first_of_each_major.into_values())
            .collect();
        let newest = chosen
            .iter()
            .filter(|arch| arch.suffix != Suffix::Specific)
            .max();
        if ptx_of_major && let Some(arch) = newest_major {
            self.targets.add_ptx(arch, false);
        } else if let Some(&arch) = newest {
            self.targets.add_ptx(arch, false);
        }
        for &arch in &chosen {
            self.targets.add_sass(arch, arch);
        }

        // Tell the user about each major whose first capability was left out.
        let mut majors: Vec<&Capability> = self.facts.capabilities.iter().collect();
        majors.dedup_by_key(|capability| capability.major);
        let missing = majors
            .into_iter()
            .filter(|first| !chosen.iter().any(|arch| arch.capability == **first));
        self.dropped.extend(missing.map(Capability::to_string));
    }

    /// The error for something that this nvcc cannot build for.
    fn unsupported_arch_error(&self, arch: Arch, what: &str, origin: Option<String>) -> Finding {
        let nvcc = self.facts.nvcc;
        let finding = Finding::error(
            Code::UnsupportedArch,
            format!("nvcc {nvcc} cannot build for {what}"),
        )
        .with_notes(origin)
        .note(format!(
            "this nvcc has {}",
            text::join(self.facts.capabilities, " ")
        ));
        let supporting_releases = known::releases_with(arch);
        let closest = supporting_releases
            .iter()
            .find(|&&release| release > nvcc)
            .or(supporting_releases.last());
        // People confuse CUDA releases with compute capabilities, and ask for a target such as
        // 12.4.
        let as_release = Release::new(arch.capability.major, arch.capability.minor);
        let finding = match closest {
            Some(&release) => finding.help(get_nvcc(release).after(format!("CUDA {release} has it: "))),
            None if arch.suffix == Suffix::None && known::releases().any(|release| release == as_release) => finding.note(format!(
                "{as_release} is the number of a CUDA release; a target is a GPU's compute capability, \
                 which `nvidia-smi --query-gpu=compute_cap --format=csv` prints"
            )),
            None => finding.note("no CUDA release that cudalock knows has it"),
        };
        finding.help(
            "name targets that this nvcc has in `CUDALOCK_ARCHS`, or set `CUDALOCK_ARCHS=portable`",
        )
    }

    fn finish(mut self) -> (Targets, Vec<Finding>) {
        let limits = text::join(
            self.facts.limits.iter().map(|limit| &limit.setting),
            " and ",
        );
        let dropped = self.dropped.join(", ");
        let origin = self
            .facts
            .requested
            .map(|requested| format!("the targets come from {}", requested.origin()));
        if self.targets.is_empty() && !self.findings.iter().any(Finding::is_error) {
            let message = format!("no target is left: the code does not support {dropped}");
            let buildable = text::join(self.buildable(), ";");
            let remedy = if buildable.is_empty() {
                format!(
                    "use another toolkit: nvcc {} has none of the targets that the code supports",
                    self.facts.nvcc
                )
            } else {
                format!("to build for other GPUs, set `CUDALOCK_ARCHS` to some of \"{buildable}\"")
            };
            let finding = Finding::error(Code::UnsupportedArch, message)
                .note(format!("it is limited by {limits}"));
            self.findings
                .push(finding.with_notes(origin.clone()).help(remedy));
        } else if !dropped.is_empty() || !self.changed.is_empty() {
            let dropped = (!dropped.is_empty()).then(|| format!("{dropped} left out"));
            let effects = text::join(dropped.iter().chain(&self.changed), "; ");
            self.findings.push(Finding::remark(
                Code::Choice,
                format!("{effects}, because of {limits}"),
            ));
        }
        for family in self
            .targets
            .sass
            .iter()
            .filter(|arch| arch.suffix == Suffix::Family)
        {
            let plain = Arch::from(family.capability);
            if self.targets.sass.contains(&plain) {
                let message = format!("nvcc cannot build both {plain} and {family}");
                let finding =
                    Finding::error(Code::UnsupportedArch, message).with_notes(origin.clone());
                self.findings
                    .push(finding.help(format!("keep {family}: it runs on the same GPUs")));
            }
        }
        (self.targets, self.findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The targets and findings with nvcc 13.0.
    fn choose_with(list: Option<&str>, gpus: &[u32], support: Option<&str>) -> (String, String) {
        let capabilities =
            [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121].map(Capability::from_number);
        let requested = list.map(|list| RequestedTargets {
            list: TargetList::parse(list, BareNumber::Sass).unwrap(),
            settings: vec![Setting::of_variable("LIST", list)],
        });
        let gpus = crate::testing::gpus(gpus);
        let limit = support.map(|support| SupportedTargets {
            support: Support::parse(support).unwrap(),
            setting: Setting::of_variable("LIMIT", support),
        });
        let limits: Vec<&SupportedTargets> = limit.iter().collect();
        let facts = TargetFacts {
            nvcc: Release::new(13, 0),
            capabilities: &capabilities,
            requested: requested.as_ref(),
            gpus: &gpus,
            limits: &limits,
        };
        let (targets, findings) = choose(&facts);
        (targets.to_string(), text::join(findings, "\n"))
    }

    #[test]
    fn the_portable_list_starts_where_the_code_does() {
        assert_eq!(
            choose_with(None, &[], None),
            ("7.5;8.0;9.0;10.0;11.0;12.0+PTX".into(), String::new())
        );
        assert_eq!(
            choose_with(None, &[], Some(">=8.7 <11")).0,
            "8.8;9.0;10.0+PTX"
        );
        assert_eq!(choose_with(None, &[], Some("8.0;9.0a")).0, "8.0+PTX;9.0a");
    }

    #[test]
    fn an_added_suffix_is_reported() {
        let (targets, findings) = choose_with(Some("9.0;12.0"), &[], Some("9.0a"));
        assert_eq!(targets, "9.0a");
        assert_eq!(
            findings,
            "note[choice]: 12.0 left out; 9.0 is built as 9.0a, because of `LIMIT=9.0a`"
        );
    }

    #[test]
    fn an_unknown_gpu_gets_the_closest_code() {
        assert_eq!(choose_with(None, &[107], None).0, "10.3+PTX");
        let (targets, findings) = choose_with(None, &[150], None);
        assert_eq!(targets, "compute_121");
        assert!(
            findings.starts_with("warning[unsupported-arch]"),
            "{findings}"
        );
    }

    #[test]
    fn a_plain_target_beside_its_family_is_refused() {
        assert!(
            choose_with(Some("100;100f"), &[], None)
                .1
                .contains("cannot build both 10.0 and 10.0f")
        );
    }

    #[test]
    fn a_virtual_architecture_that_cannot_be_used_is_replaced_aloud() {
        let from_75 = Some("arch=compute_75,code=sm_86");
        assert_eq!(choose_with(from_75, &[], None), ("8.6".into(), "".into()));
        let (_, limited) = choose_with(from_75, &[], Some(">=8.0"));
        assert!(limited.contains("8.6 is built from compute_86 and not from compute_75"));
        for list in ["arch=compute_61,code=sm_86", "arch=compute_89,code=sm_86"] {
            let (_, findings) = choose_with(Some(list), &[], None);
            assert!(findings.starts_with("warning[unsupported-arch]"), "{list}");
        }
    }

    #[test]
    fn a_suffix_that_does_not_exist_is_refused() {
        assert!(
            choose_with(Some("8.6a"), &[], None)
                .1
                .starts_with("error[unsupported-arch]")
        );
    }
}
