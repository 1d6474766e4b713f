//! This machine's GPUs and driver.

#[cfg(target_os = "linux")]
mod libcuda;
mod smi;

use std::time::Duration;

use super::Env;
use crate::model::{Driver, Gpu, order, text};

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// One for each compute capability, lowest first.
    pub gpus: Vec<Gpu>,
    pub driver: Option<Driver>,
    /// What each way of asking gave, where it gave no GPU.
    pub trail: Vec<String>,
}

/// Asks the driver's library, then `nvidia-smi`. Neither can hang or crash the caller.
pub fn detect(env: &Env, timeout: Duration) -> Machine {
    // The driver reads this itself.
    env.raw("CUDA_VISIBLE_DEVICES");
    let mut machine = Machine::default();
    #[cfg(target_os = "linux")]
    if let Err(reason) = libcuda::ask(env, timeout, &mut machine) {
        machine
            .trail
            .push(format!("the driver's library, libcuda.so.1, {reason}"));
    }
    if machine.gpus.is_empty()
        && let Err(reason) = smi::ask(env, timeout, &mut machine)
    {
        machine.trail.push(format!("nvidia-smi {reason}"));
    }
    if machine.driver.is_none() {
        let banner = std::fs::read_to_string(env.system("proc/driver/nvidia/version"));
        machine.driver = banner.ok().and_then(|banner| kernel_module(&banner));
    }
    order::sort_by_key(&mut machine.gpus, |gpu| gpu.capability);
    machine.gpus.dedup_by_key(|gpu| gpu.capability);
    machine
}

/// The version in the first line of `/proc/driver/nvidia/version`, whose column varies.
fn kernel_module(banner: &str) -> Option<Driver> {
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
        assert_eq!(kernel_module(closed).unwrap().to_string(), "550.54.15");
        assert_eq!(kernel_module(open).unwrap().to_string(), "570.144");
    }
}
