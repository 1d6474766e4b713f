//! Detecting the GPUs and the driver from the driver's library, `nvidia-smi` and the kernel module.

use std::time::Duration;

use super::{smi, visible};
use crate::model::{DetectionFailure, Driver, Hardware, order, text};
use crate::probe::Env;

/// Asks the driver's library, then `nvidia-smi`. Neither can hang or crash the caller.
pub fn detect(env: &Env, timeout: Duration) -> Hardware {
    // The driver reads this variable itself. Reading it here records it as an input.
    env.raw(visible::VARIABLE);
    let mut hardware = Hardware::default();
    #[cfg(target_os = "linux")]
    if let Err(reason) = super::libcuda::ask(env, timeout, &mut hardware) {
        hardware
            .failures
            .push(DetectionFailure::DriverLibrary(reason));
    }
    if hardware.gpus.is_empty()
        && let Err(reason) = smi::ask(env, timeout, &mut hardware)
    {
        hardware.failures.push(DetectionFailure::NvidiaSmi(reason));
    }
    if let Some(banner) = kernel_module_banner(env) {
        hardware.has_kernel_module = true;
        hardware.kernel_driver = kernel_module_version(&banner).or(hardware.kernel_driver);
    }
    hardware.driver = hardware.driver.or(hardware.kernel_driver.clone());
    order::sort_by(&mut hardware.gpus, &|a, b| a.capability.cmp(&b.capability));
    hardware.gpus.dedup_by_key(|gpu| gpu.capability);
    hardware
}

/// The version text of the driver's kernel module, if that is loaded.
pub fn kernel_module_banner(env: &Env) -> Option<String> {
    std::fs::read_to_string(env.system("proc/driver/nvidia/version")).ok()
}

/// The version in the first line of `/proc/driver/nvidia/version`, whose column varies.
fn kernel_module_version(banner: &str) -> Option<Driver> {
    let is_version = |word: &&str| word.contains('.') && text::leading_number(word) >= Some(300);
    let version = banner.lines().next()?.split_whitespace().find(is_version)?;
    Driver::parse(version).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kernel_modules_give_their_version() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 2024\n";
        let open =
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.144  Release Build\n";
        assert_eq!(
            kernel_module_version(closed).unwrap().to_string(),
            "550.54.15"
        );
        assert_eq!(kernel_module_version(open).unwrap().to_string(), "570.144");
    }
}
