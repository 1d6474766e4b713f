//! Objects and archives, which have yet to be linked.

use std::collections::BTreeSet;
use std::path::Path;

use super::Subject;
use super::remedies::get_nvcc;
use crate::model::symbols::DEVICE_LINK_PREFIX;
use crate::model::text::{self, file_name};
use crate::model::{Abi, Code, Finding, Release, Toolkit};

/// What a file will be linked or loaded into, whose processor and system it must match.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    /// The build's target. The caller adds the remedy, which depends on where the file came from.
    Build,
    /// The host at this path.
    Host(&'a Path),
    /// The other objects of the same archive.
    RestOfArchive,
}

/// `wrong-machine`, unless the file at `path` has code for `wanted` alone.
pub fn wrong_machine(
    path: &Path,
    found: &BTreeSet<Abi>,
    wanted: Abi,
    destination: Destination,
) -> Option<Finding> {
    let foreign: Vec<&Abi> = found.iter().filter(|&&abi| abi != wanted).collect();
    if foreign.is_empty() {
        return None;
    }
    let error = |message| Finding::error(Code::WrongMachine, message).about(path);
    let other = match destination {
        Destination::Build => {
            let (path, foreign) = (path.display(), text::join(foreign, " and "));
            return Some(error(format!(
                "{path} is for {foreign}, but the build is for {wanted}"
            )));
        }
        Destination::Host(host) => format!("the host {}", host.display()),
        Destination::RestOfArchive => "the rest of it".to_owned(),
    };
    let foreign = text::join(foreign.iter().map(|abi| abi.cpu), " and ");
    let (file, wanted) = (file_name(path), wanted.cpu);
    let finding = error(format!(
        "{file} has code for {foreign}, but {other} is for {wanted}"
    ))
    .help(format!(
        "build it for {wanted}, with that machine's compiler as nvcc's `-ccbin`"
    ));
    Some(finding)
}

/// `not-pic`, if the code at `path`, or made from that source, holds absolute addresses.
pub fn not_pic(subject: Subject, path: &Path, has_absolute_addresses: bool) -> Option<Finding> {
    let error = |message| Finding::error(Code::NotPic, message).about(path);
    has_absolute_addresses.then(|| match subject {
        Subject::Build => error(format!(
            "the code of {} is not position-independent, so it cannot be linked",
            path.display()
        ))
        .help("compile it with `-Xcompiler -fPIC`, and without `-fno-pic` or `-fno-pie`"),
        Subject::File(_) => error(format!(
            "{} has code that is not position-independent",
            file_name(path)
        ))
        .note(
            "no shared library can take it, nor a program as Rust and current compilers link them",
        )
        .help("compile it with `-Xcompiler -fPIC`"),
    })
}

/// `release-mismatch`, for an object that another tool made with an nvcc of `release`.
pub fn built_by_other_release(path: &Path, release: Release, toolkit: &Toolkit) -> Option<Finding> {
    if release.same_family(toolkit.release) {
        return None;
    }
    let message = format!(
        "{} was compiled by CUDA {release}, but this build and its runtime are for CUDA {}",
        path.display(),
        toolkit.release
    );
    let finding = Finding::error(Code::ReleaseMismatch, message)
        .about(path)
        .help(format!(
            "compile it with {}, which `Config::nvcc` gives",
            toolkit.nvcc.display()
        ))
        .help(get_nvcc(release).after(format!("or build with CUDA {release}: ")));
    Some(finding)
}

/// `missing-device-link`, if any of the symbols that nothing defines for `path` is a device link's.
pub fn missing_device_link<'a>(
    path: &Path,
    undefined: impl IntoIterator<Item = &'a str>,
) -> Option<Finding> {
    let symbol = undefined
        .into_iter()
        .find(|symbol| symbol.starts_with(DEVICE_LINK_PREFIX))?;
    let message = format!(
        "{} has relocatable device code, which was never device-linked",
        path.display()
    );
    let finding = Finding::error(Code::MissingDeviceLink, message)
        .about(path)
        .note(format!("nothing defines `{symbol}`"))
        .help("add the object that `nvcc -dlink` makes, as cc's `compile` and cudalock's `.rdc(true)` do");
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cpu;
    use crate::testing::labels;

    #[test]
    fn one_foreign_member_puts_a_file_on_the_wrong_machine() {
        let (own, other_cpu) = (Abi::linux(Cpu::X86_64), Abi::linux(Cpu::Aarch64));
        let other_system = Abi {
            windows: true,
            ..own
        };
        let path = Path::new("k.a");
        for (found, is_error) in [
            (vec![], false),
            (vec![own], false),
            (vec![other_system], true),
            (vec![own, other_cpu], true),
        ] {
            let found = BTreeSet::from_iter(found);
            let expected = Vec::from_iter(is_error.then_some("error[wrong-machine]"));
            for destination in [
                Destination::Build,
                Destination::Host(path),
                Destination::RestOfArchive,
            ] {
                assert_eq!(
                    labels(wrong_machine(path, &found, own, destination)),
                    expected,
                    "{found:?}"
                );
            }
        }
    }

    #[test]
    fn absolute_addresses_are_an_error_for_every_subject() {
        let path = Path::new("k.o");
        for subject in [Subject::Build, Subject::File(path)] {
            assert_eq!(labels(not_pic(subject, path, true)), ["error[not-pic]"]);
            assert_eq!(not_pic(subject, path, false), None);
        }
    }

    #[test]
    fn only_a_device_links_symbol_shows_that_one_is_missing() {
        let path = Path::new("k.o");
        assert_eq!(missing_device_link(path, ["__cudaRegisterFatBinary"]), None);
        let finding = missing_device_link(path, ["malloc", "__cudaRegisterLinkedBinary_1"]);
        assert_eq!(labels(finding), ["error[missing-device-link]"]);
    }
}
