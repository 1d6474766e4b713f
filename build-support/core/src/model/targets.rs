//! Target lists, in every spelling that other tools have taught people.

use std::collections::BTreeSet;
use std::fmt;

use super::order;
use super::text::{self, Suggestion};
use super::{Arch, Capability, ParseError, Suffix};

/// The machine code and PTX that a build produces.
///
/// It displays as `8.0;9.0+PTX`, which [`TargetList::parse`] reads back. That text says what a file
/// holds, and leaves out how it is made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Targets {
    pub sass: BTreeSet<Arch>,
    pub ptx: BTreeSet<Arch>,
    /// Pairs of a real architecture and a virtual one that it is made from, as in
    /// `arch=compute_75,code=sm_86`. Machine code that is made only from its own has no pair.
    pub made_from: Vec<(Arch, Arch)>,
    /// Those of `ptx` that nobody named: the plain PTX that nvcc adds to `-arch=sm_90a`.
    pub implied_ptx: Vec<Arch>,
}

impl Targets {
    /// The machine code, lowest first: `sm_80`, `sm_90a`.
    pub fn sass(&self) -> Vec<String> {
        self.sass.iter().map(|arch| arch.sm()).collect()
    }

    /// The PTX, lowest first: `compute_90`.
    pub fn ptx(&self) -> Vec<String> {
        self.ptx.iter().map(|arch| arch.compute()).collect()
    }

    /// The compute capabilities as nvcc numbers them, lowest first: `80`, `90`.
    pub fn capabilities(&self) -> Vec<u32> {
        let mut numbers: Vec<u32> = self.archs().map(|arch| arch.capability.number()).collect();
        numbers.dedup();
        numbers
    }

    /// Each architecture once, lowest first.
    pub fn archs(&self) -> impl Iterator<Item = Arch> + '_ {
        self.sass.union(&self.ptx).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.sass.is_empty() && self.ptx.is_empty()
    }

    /// The virtual architectures that the machine code `real` is made from, lowest first.
    pub fn virtuals_of(&self, real: Arch) -> Vec<Arch> {
        let mut virtuals = Vec::new();
        for &(made, from) in &self.made_from {
            if made == real {
                virtuals.push(from);
            }
        }
        if virtuals.is_empty() && self.sass.contains(&real) {
            virtuals.push(real);
        }
        virtuals
    }

    /// Each virtual architecture that the sources are compiled for, lowest first.
    pub fn virtuals(&self) -> BTreeSet<Arch> {
        let mut virtuals = self.ptx.clone();
        for &real in &self.sass {
            virtuals.extend(self.virtuals_of(real));
        }
        virtuals
    }

    /// Adds the machine code `real`, made from the virtual architecture `from`.
    pub fn add_sass(&mut self, real: Arch, from: Arch) {
        let mut virtuals = self.virtuals_of(real);
        self.sass.insert(real);
        virtuals.push(from);
        order::sort(&mut virtuals);
        virtuals.dedup();
        if virtuals != [real] {
            self.made_from.retain(|pair| pair.0 != real);
            for from in virtuals {
                self.made_from.push((real, from));
            }
        }
    }

    /// Adds PTX. It stays implied only as long as nobody names it.
    pub fn add_ptx(&mut self, arch: Arch, is_implied: bool) {
        if self.ptx.insert(arch) && is_implied {
            self.implied_ptx.push(arch);
        } else if !is_implied {
            self.implied_ptx.retain(|&implied| implied != arch);
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for &real in &other.sass {
            for from in other.virtuals_of(real) {
                self.add_sass(real, from);
            }
        }
        for &arch in &other.ptx {
            self.add_ptx(arch, other.implied_ptx.contains(&arch));
        }
    }

    pub fn without_implied_ptx(&self) -> Self {
        let mut named = self.clone();
        for arch in std::mem::take(&mut named.implied_ptx) {
            named.ptx.remove(&arch);
        }
        named
    }

    /// One `-gencode` for each piece of code that was named. Implied PTX is not among them, because
    /// only a caller that can try again without it may ask for it.
    pub fn gencode_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for &real in &self.sass {
            for from in self.virtuals_of(real) {
                flags.push(gencode_flag(from, &real.sm()));
            }
        }
        for &arch in &self.without_implied_ptx().ptx {
            flags.push(gencode_flag(arch, &arch.compute()));
        }
        flags
    }

    /// One `-gencode` for each piece of implied PTX.
    pub fn implied_gencode_flags(&self) -> Vec<String> {
        let flag = |arch: &Arch| gencode_flag(*arch, &arch.compute());
        self.implied_ptx.iter().map(flag).collect()
    }
}

/// It holds no quotes or brackets, so that it passes through any launcher.
fn gencode_flag(from: Arch, code: &str) -> String {
    format!("-gencode=arch={},code={code}", from.compute())
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |arch: Arch| match (self.sass.contains(&arch), self.ptx.contains(&arch)) {
            (true, true) => format!("{arch}+PTX"),
            (true, false) => arch.to_string(),
            (false, _) => arch.compute(),
        };
        f.pad(&text::join(self.archs().map(item), ";"))
    }
}

/// What a number without `+PTX`, `-real` or `-virtual` means. It differs between the variables that
/// hold target lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BareNumber {
    Sass,
    SassAndPtx,
}

/// A list as it was written. Its keywords become targets once the toolkit and GPUs are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetList {
    pub targets: Targets,
    /// `native`: the GPUs present.
    pub native: bool,
    /// `portable`, `all-major`: each major architecture of the toolkit.
    pub portable: bool,
    /// `all`: every architecture of the toolkit.
    pub all: bool,
    /// Whether `all` has PTX for the newest major, as nvcc's `-arch=all` does, and not for the
    /// newest architecture.
    pub ptx_of_major: bool,
}

/// NVIDIA's names for generations, torch's names for their variants, and the capabilities that each
/// stands for.
const GENERATIONS: [(&str, &[u32]); 15] = [
    ("kepler", &[35]),
    ("maxwell", &[50, 52]),
    ("pascal", &[60, 61]),
    ("volta", &[70]),
    ("turing", &[75]),
    ("ampere", &[80, 86]),
    ("ada", &[89]),
    ("hopper", &[90]),
    ("blackwell", &[100, 120]),
    ("rubin", &[107]),
    ("kepler+tesla", &[37]),
    ("maxwell+tegra", &[53]),
    ("volta+tegra", &[72]),
    ("ampere+tegra", &[87]),
    ("blackwell+tegra", &[110]),
];

impl TargetList {
    /// Reads a list. The error names the first item that is not a target.
    pub fn parse(typed: &str, bare: BareNumber) -> Result<Self, ParseError> {
        let mut items: Vec<String> = Vec::new();
        for item in text::items(typed).map(str::to_ascii_lowercase) {
            match items.last_mut() {
                // Join the pieces of `9.0 + PTX`, which was split at its spaces.
                Some(last) if item.starts_with('+') || last.ends_with('+') => last.push_str(&item),
                _ => items.push(item),
            }
        }
        let mut request = Self::default();
        // In nvcc's own spelling, `-gencode arch=compute_75,code=sm_86`, the keywords come in any order.
        let mut from = None;
        for (index, typed) in items.iter().enumerate() {
            let item = typed.trim_start_matches("-gencode").trim_start_matches('=');
            if item != typed || item.starts_with("arch=") {
                from = virtual_arch(item);
            }
            if from.is_none() && item.starts_with("code=") {
                let mut same_flag = items[index + 1..]
                    .iter()
                    .take_while(|later| !later.starts_with('-'));
                from = same_flag.find_map(|later| virtual_arch(later));
            }
            request
                .add(item, bare, from)
                .ok_or_else(|| not_a_target_error(typed))?;
        }
        if request == Self::default() {
            return Err(ParseError::NoTargets);
        }
        Ok(request)
    }

    pub fn extend(&mut self, other: &Self) {
        self.targets.extend(&other.targets);
        self.native |= other.native;
        self.portable |= other.portable;
        self.all |= other.all;
        self.ptx_of_major |= other.ptx_of_major;
    }

    fn add(&mut self, item: &str, bare: BareNumber, from: Option<Arch>) -> Option<()> {
        match item {
            "" | "code=" => {}
            "native" | "auto" => self.native = true,
            "portable" | "all-major" | "common" => self.portable = true,
            "all" => self.all = true,
            _ if item.starts_with("arch=") => drop(Arch::parse(&item["arch=".len()..])?),
            _ => self.add_target(item.trim_start_matches("code="), bare, from)?,
        }
        Some(())
    }

    fn add_target(&mut self, item: &str, bare: BareNumber, from: Option<Arch>) -> Option<()> {
        let (name, sass, ptx) = if let Some(name) = item.strip_suffix("+ptx") {
            (name, true, true)
        } else if let Some(name) = item.strip_suffix("-real") {
            (name, true, false)
        } else if let Some(name) = item.strip_suffix("-virtual") {
            (name, false, true)
        } else if item.starts_with("compute") {
            (item, false, true)
        } else {
            (item, true, bare == BareNumber::SassAndPtx)
        };
        if let Some((_, numbers)) = GENERATIONS.iter().find(|(known, _)| *known == name) {
            // As in torch, a generation includes PTX for its newest member, and a variant does not.
            let has_ptx = ptx || !name.contains('+');
            for number in *numbers {
                let arch = Arch::from(Capability::from_number(*number));
                self.targets.add_sass(arch, arch);
                if has_ptx && numbers.last() == Some(number) {
                    self.targets.add_ptx(arch, false);
                }
            }
            return Some(());
        }
        let arch = Arch::parse(name)?;
        let from = if name.starts_with("sm_") { from } else { None };
        match from {
            _ if !sass => {}
            // nvcc makes `sm_103f` of `arch=compute_100f,code=sm_103`.
            Some(from) if from.suffix == Suffix::Family && from.ptx_runs_on(arch.capability) => {
                let suffix = arch.suffix.max(Suffix::Family);
                self.targets.add_sass(Arch { suffix, ..arch }, from);
            }
            from => self.targets.add_sass(arch, from.unwrap_or(arch)),
        }
        if ptx {
            self.targets.add_ptx(arch, false);
        }
        Some(())
    }
}

/// The architecture in `arch=compute_75`.
fn virtual_arch(item: &str) -> Option<Arch> {
    Arch::parse(item.strip_prefix("arch=compute_")?)
}

fn not_a_target_error(item: &str) -> ParseError {
    let hint = match text::number(item).filter(|major| (5..20).contains(major)) {
        Some(major) => {
            let arch = Arch {
                capability: Capability { major, minor: 0 },
                suffix: Suffix::None,
            };
            Suggestion(Some(arch.to_string()))
        }
        None => {
            let words = GENERATIONS.iter().map(|(name, _)| *name);
            text::suggestion(
                item,
                words.chain(["native", "portable", "all", "all-major"]),
            )
        }
    };
    ParseError::NotATarget(item.to_owned(), hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read(typed: &str, bare: BareNumber) -> String {
        TargetList::parse(typed, bare).unwrap().targets.to_string()
    }

    #[test]
    fn every_usual_spelling_gives_the_same_list() {
        for typed in [
            "8.0;9.0+PTX",
            "9.0+ptx 8.0",
            "80, 90 + PTX",
            "\"SM_80\" 'sm90' compute_90\r",
            "[8.0, 9.0+PTX,]",
            "80-real;90-real;90-virtual",
            "8.0 Hopper",
            "-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]",
        ] {
            assert_eq!(read(typed, BareNumber::Sass), "8.0;9.0+PTX", "{typed}");
        }
    }

    #[test]
    fn a_bare_number_means_what_its_variable_says() {
        assert_eq!(read("90", BareNumber::Sass), "9.0");
        assert_eq!(
            read("75-virtual;86;120a-real", BareNumber::SassAndPtx),
            "compute_75;8.6+PTX;12.0a"
        );
    }

    #[test]
    fn generations_mean_what_they_mean_to_torch() {
        for (typed, targets) in [
            ("Rubin", "10.7+PTX"),
            ("Ampere", "8.0;8.6+PTX"),
            ("Ampere+Tegra", "8.7"),
            ("Ampere+Tegra+PTX", "8.7+PTX"),
            ("Kepler+Tesla;Blackwell+Tegra", "3.7;11.0"),
        ] {
            assert_eq!(read(typed, BareNumber::Sass), targets, "{typed}");
        }
    }

    #[test]
    fn the_error_names_the_invalid_item() {
        let error = |typed| {
            TargetList::parse(typed, BareNumber::Sass)
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            error("8.0;amper"),
            "`amper` is not a GPU target; did you mean `ampere`?"
        );
        assert_eq!(error("8,6"), "`8` is not a GPU target; did you mean `8.0`?");
        assert_eq!(error("8.60"), "`8.60` is not a GPU target");
        assert_eq!(error(" ; "), "it names no target");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn whatever_parses_reads_back_from_its_display(typed in "((sm_|compute_)?[0-9.]{1,4}[af]?(\\+PTX|-real)?[; ]|\\PC){0,4}") {
            if let Ok(request) = TargetList::parse(&typed, BareNumber::SassAndPtx) && !request.targets.is_empty() {
                let again = TargetList::parse(&request.targets.to_string(), BareNumber::Sass).unwrap();
                prop_assert_eq!(again.targets, request.targets);
            }
        }
    }
}
