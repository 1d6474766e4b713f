//! Whether what a build is about to make could run on the driver and GPUs that it knows of.

use super::toolkit::how_to_get;
use crate::model::{Code, Driver, Finding, Fit, Gpu, Release, Targets, known, text};

/// A driver, and a sentence on how it is known.
#[derive(Clone, Debug)]
pub struct KnownDriver {
    pub driver: Driver,
    pub evidence: String,
}

impl KnownDriver {
    /// Adds what is known of the driver, and the toolkit that would suit it.
    fn explain(&self, finding: Finding, needed: String) -> Finding {
        let cuda = self.driver.cuda();
        finding
            .note(format!("{}; it supports CUDA {cuda}", self.evidence))
            .help(format!("build with CUDA {cuda}: {}", how_to_get(cuda)))
            .help(format!(
                "or run on {needed}, and if that is another machine's, name it in `CUDALOCK_DRIVER`"
            ))
    }

    /// `driver-too-old`, for a runtime or for machine code from `release`.
    pub fn runs(&self, release: Release) -> Option<Finding> {
        match self.driver.runs_runtime(release) {
            Some(true) => None,
            Some(false) => {
                let message = format!(
                    "driver {} cannot run CUDA {release} (error 35 at run time)",
                    self.driver
                );
                Some(self.explain(
                    Finding::error(Code::DriverTooOld, message),
                    Driver::oldest_for_runtime(release),
                ))
            }
            None => Some(self.unknown(release)),
        }
    }

    /// `ptx-too-new`, where a GPU would depend on PTX from `nvcc`.
    ///
    /// With no GPU known, that is so for any PTX that has no machine code beside it.
    pub fn reads_ptx(&self, nvcc: Release, targets: &Targets, gpus: &[Gpu]) -> Option<Finding> {
        let depends = |capability: &_| matches!(targets.fit(*capability), Some(Fit::Ptx(_)));
        let present = gpus.iter().map(|gpu| gpu.capability);
        let listed = targets
            .ptx
            .iter()
            .map(|arch| arch.capability)
            .filter(|_| gpus.is_empty());
        let dependent = text::join(present.chain(listed).filter(depends), ";");
        if dependent.is_empty() {
            return None;
        }
        match self.driver.reads_ptx_from(nvcc) {
            Some(true) => None,
            Some(false) => {
                let message = format!(
                    "driver {} cannot read the PTX that nvcc {nvcc} writes (error 222 at run time)",
                    self.driver
                );
                let finding = Finding::error(Code::PtxTooNew, message)
                    .note(format!("a GPU of capability {dependent} gets no machine code from the targets {targets}"))
                    .help(format!("build machine code, which any driver of the same major runs: `CUDALOCK_ARCHS=\"{dependent}\"`, and `compile_fatbin` in place of `compile_ptx`"));
                Some(self.explain(finding, Driver::oldest_for(known::ptx_needs(nvcc))))
            }
            None => Some(self.unknown(nvcc)),
        }
    }

    fn unknown(&self, release: Release) -> Finding {
        let message = format!(
            "driver {} is newer than cudalock's tables, so whether it supports CUDA {release} was not judged",
            self.driver
        );
        Finding::remark(Code::NotJudged, message)
    }
}

/// `no-kernel-image` for a present GPU that a list leaves out. It is only a warning here, as a list
/// is how one builds for other machines.
pub fn left_out(gpu: &Gpu, targets: &Targets, origin: &str) -> Option<Finding> {
    targets.fit(gpu.capability).is_none().then(|| {
        let message = format!("this machine's GPU, {gpu}, cannot run any of the targets {targets} (error 209 at run time)");
        Finding::warning(Code::NoKernelImage, message)
            .note(format!("the targets come from {origin}"))
            .help(format!("add it: `CUDALOCK_ARCHS=\"{}\"`", known::adding(gpu.capability, targets).0))
            .help("if the build is for other machines, set `CUDALOCK_ALLOW=no-kernel-image`")
    })
}
