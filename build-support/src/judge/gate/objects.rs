//! Objects and archives, which have yet to be linked.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Device, name};
use crate::judge::objects::{DEVICE_LINK_PREFIX, missing_device_link};
use crate::model::{Code, Finding, text};
use crate::read::elf::Machine;
use crate::read::symbols::Symbols;

/// `not-pic` and `missing-device-link`. `linked` holds the device links among all the inputs.
pub fn judge(path: &Path, symbols: &Symbols, linked: &BTreeSet<String>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if symbols.position_dependent {
        let message = format!("{} has code that is not position-independent", name(path));
        let finding = Finding::error(Code::NotPic, message)
            .about(path)
            .note("no shared library can take it, nor a program as Rust and current compilers link them")
            .help("compile it with `-Xcompiler -fPIC`");
        findings.push(finding);
    }
    let mut needed = symbols.needed.iter();
    let unlinked = needed.find(|it| it.starts_with(DEVICE_LINK_PREFIX) && !linked.contains(*it));
    findings.extend(unlinked.map(|symbol| missing_device_link(path, symbol)));
    findings
}

/// `release-mismatch`, if an archive's stamps are of majors that cannot share a runtime.
pub fn mixed_majors(path: &Path, device: &Device) -> Option<Finding> {
    let first = device.stamps.first()?;
    let other = device
        .stamps
        .iter()
        .find(|it| !it.nvcc.same_family(first.nvcc))?;
    let message = format!(
        "{} mixes code from CUDA {} and CUDA {}",
        name(path),
        first.nvcc,
        other.nvcc
    );
    let shown =
        [first, other].map(|it| format!("nvcc {} built {} of {}", it.nvcc, it.source, it.package));
    let finding = Finding::error(Code::ReleaseMismatch, message)
        .about(path)
        .with_notes(shown);
    Some(finding.help("build both with one toolkit, named in `CUDALOCK_NVCC`"))
}

/// `wrong-machine`, unless the file has code for `wanted` alone. `whose` says who wants it.
pub fn wrong_machine(
    path: &Path,
    machines: &BTreeSet<Machine>,
    wanted: Machine,
    whose: &str,
) -> Option<Finding> {
    let others = text::join(machines.iter().filter(|&&it| it != wanted), " and ");
    let message = format!(
        "{} has code for {others}, but {whose} is for {wanted}",
        name(path)
    );
    let finding = Finding::error(Code::WrongMachine, message)
        .about(path)
        .help(format!(
            "build it for {wanted}, with that machine's compiler as nvcc's `-ccbin`"
        ));
    (!others.is_empty()).then_some(finding)
}
