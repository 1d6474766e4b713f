//! The builds of torch that pip installs by default, and the companions that go with each.

use cudalock_core::model::{Fleet, Release, text};

/// The last release of torch whose default build is for one release of CUDA.
pub struct TorchBuild {
    /// What to ask pip for.
    pub requirement: &'static str,
    pub cuda: Release,
    /// The capabilities that it has code for, as in 86.
    gpus: std::ops::Range<u32>,
}

const fn build(requirement: &'static str, cuda: Release, gpus: std::ops::Range<u32>) -> TorchBuild {
    TorchBuild {
        requirement,
        cuda,
        gpus,
    }
}

/// Newest first.
const BUILDS: [TorchBuild; 4] = [
    build("torch>=2.11", Release::new(13, 0), 75..u32::MAX),
    build("torch==2.10.0", Release::new(12, 8), 70..130),
    build("torch==2.7.1", Release::new(12, 6), 50..100),
    build("torch==2.0.1", Release::new(11, 7), 37..90),
];

/// The newest build that runs on the fleet's driver and has code for all its GPUs.
pub fn for_fleet(fleet: &Fleet) -> Option<&'static TorchBuild> {
    BUILDS.iter().find(|build| {
        (fleet.driver.as_ref()).is_none_or(|driver| driver.runs_runtime(build.cuda) != Some(false))
            && (fleet.gpus.iter()).all(|gpu| build.gpus.contains(&gpu.capability.number()))
    })
}

/// The requirement for the release of `package` that was made with a torch, where its number tells.
/// Later releases of these two use torch's stable interface, and declare a range.
pub fn companion(package: &str, torch: &str) -> Option<String> {
    let minor = text::leading_number(torch.strip_prefix("2.")?)?;
    match package {
        "torchvision" if minor < 14 => Some(format!("torchvision==0.{}.*", minor + 15)),
        "torchaudio" if minor < 11 => Some(format!("torchaudio==2.{minor}.*")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cudalock_core::model::{Capability, Driver, Gpu};

    use super::*;

    #[test]
    fn the_newest_torch_that_suits_both_driver_and_gpu_is_named() {
        for (driver, gpu, expected) in [
            ("595", 120, Some("torch>=2.11")),
            ("595", 70, Some("torch==2.10.0")),
            ("550", 80, Some("torch==2.10.0")),
            ("550", 61, Some("torch==2.7.1")),
            ("470", 80, Some("torch==2.0.1")),
            ("470", 120, None),
        ] {
            let fleet = Fleet {
                driver: Driver::parse(driver).ok(),
                gpus: vec![Gpu {
                    capability: Capability::from_number(gpu),
                    name: None,
                }],
                ..Fleet::default()
            };
            assert_eq!(
                for_fleet(&fleet).map(|build| build.requirement),
                expected,
                "{driver} {gpu}"
            );
        }
    }
}
