//! Asking `nvidia-smi`.

use std::time::Duration;

use super::Machine;
use crate::model::{Arch, Driver, Gpu};
use crate::observe::{Env, process};

pub(super) fn ask(env: &Env, timeout: Duration, machine: &mut Machine) -> Result<(), String> {
    let on_wsl = Some(env.system("usr/lib/wsl/lib/nvidia-smi")).filter(|path| path.is_file());
    let program = env
        .program("nvidia-smi")
        .or(on_wsl)
        .ok_or("is not installed")?;
    let mut command = env.command(program);
    command.args([
        "--query-gpu=compute_cap,driver_version,name",
        "--format=csv,noheader",
    ]);
    // It prints its errors on stdout, not always with a failing status, and one lost GPU does not
    // stop it from listing the rest. So only the lines count.
    let answer = process::ask(command, timeout)?;
    for line in answer.text.lines() {
        let mut columns = line.splitn(3, ',').map(str::trim);
        let Some(arch) = columns
            .next()
            .filter(|it| it.contains('.'))
            .and_then(Arch::parse)
        else {
            continue;
        };
        let driver = columns
            .next()
            .and_then(|version| Driver::parse(version).ok());
        machine.driver = machine.driver.take().or(driver);
        let name = columns.next().map(str::to_owned);
        machine.gpus.push(Gpu {
            capability: arch.capability,
            name,
        });
    }
    if machine.gpus.is_empty() {
        let text = answer.success()?;
        return Err(format!(
            "listed no GPU: {}",
            text.trim().lines().next().unwrap_or("no output")
        ));
    }
    Ok(())
}
