//! Objects, archives and loose device code.

use std::collections::BTreeSet;

use anyhow::Result;

use super::inputs::Input;
use super::{Gate, Log, Subject, linked, refusal};
use crate::judge::gate::{Load, objects, symbols};
use crate::judge::objects::DEVICE_LINK_PREFIX;
use crate::observe::host::Host;
use crate::read::contents::{self, Contents, Form};
use crate::read::elf::{self, Identity, Machine};
use crate::read::symbols::Symbols;

/// What the linker would see of a file.
#[derive(Default)]
struct Linkage {
    symbols: Symbols,
    machines: BTreeSet<Machine>,
}

impl Linkage {
    fn read(bytes: &[u8], form: Form) -> Result<Self> {
        let objects = match form {
            Form::Archive => contents::objects_in(bytes)?,
            Form::Object(_) => vec![(String::new(), bytes)],
            _ => Vec::new(),
        };
        let mut all = Self::default();
        for (_, object) in objects {
            let symbols = Symbols::read(object)?;
            all.symbols.defined.extend(symbols.defined);
            all.symbols.needed.extend(symbols.needed);
            all.symbols.position_dependent |= symbols.position_dependent;
            if let Some(Identity::Object(machine)) = elf::identify(object) {
                all.machines.insert(machine);
            }
        }
        Ok(all)
    }
}

pub(super) fn check(gate: &Gate, hosts: &[(Host, Machine)], log: &mut Log) {
    let inputs = || {
        gate.inputs
            .files
            .iter()
            .filter(|it| !matches!(it.form, Form::Linked(_)))
    };
    // One input may hold the device link of another.
    let mut device_links = BTreeSet::new();
    for input in inputs() {
        let bytes = gate.root.open(&input.path).ok();
        let bytes =
            bytes.filter(|it| crate::read::find(it, DEVICE_LINK_PREFIX.as_bytes()).is_some());
        if let Some(Ok(linkage)) = bytes.map(|bytes| Linkage::read(&bytes, input.form)) {
            let defined = linkage.symbols.defined.into_iter();
            device_links.extend(defined.filter(|it| it.starts_with(DEVICE_LINK_PREFIX)));
        }
    }
    for input in inputs() {
        if let Err(reason) = judge(gate, input, hosts, &device_links, log) {
            log.refuse(refusal(&input.path, reason));
        }
    }
}

fn judge(
    gate: &Gate,
    input: &Input,
    hosts: &[(Host, Machine)],
    device_links: &BTreeSet<String>,
    log: &mut Log,
) -> Result<()> {
    let path = &input.path;
    let bytes = gate.root.open(path)?;
    let contents = &Contents::read(&bytes, input.form)?;
    if contents.is_empty() && !input.is_named {
        return Ok(());
    }
    let Linkage { symbols, machines } = Linkage::read(&bytes, input.form)?;
    anyhow::ensure!(
        !machines.is_empty() || !contents.is_empty(),
        "it holds no 64-bit Linux object"
    );
    // What was only met in a folder may be meant for a later device link, or for some other program.
    let is_users = input.is_named || !contents.stamps.is_empty();
    if is_users {
        log.add(objects::judge(path, &symbols, device_links));
    }
    if let Some(&first) = machines.first() {
        log.add(objects::wrong_machine(
            path,
            &machines,
            first,
            "the rest of it",
        ));
    }
    let device = &gate.device(contents, bytes.len(), None, input.is_named);
    let subject = Subject {
        path,
        contents,
        device,
        runtime: None,
        has_compat_driver: false,
    };
    gate.judge_device(&subject, log);

    let needed = symbols
        .needed
        .difference(&symbols.defined)
        .map(String::as_str);
    let needed: Vec<&str> = needed.filter(|it| symbols::is_of_runtime(it)).collect();
    for host in hosts.iter().filter(|_| is_users) {
        if !Gate::fits_host(path, &machines, host, log) || needed.is_empty() {
            continue;
        }
        let (host, _) = host;
        let Some(file) = host.runtime() else {
            log.add([host.without_cuda()]);
            continue;
        };
        let load = Load {
            process: &host.process,
            host: Some(host),
            is_plug_in: false,
        };
        let image = &host.process.files[file].image;
        let runtime = linked::runtime_of(&load, file, image.runtime_release());
        let exports = image.symbols();
        let lacking: Vec<&str> = needed
            .iter()
            .copied()
            .filter(|it| !exports.defines(it))
            .collect();
        if !lacking.is_empty() {
            log.add([symbols::runtime_lacks(
                path,
                &lacking,
                device,
                Some(&runtime),
            )]);
        }
        gate.judge_device(
            &Subject {
                runtime: Some(&runtime),
                ..subject
            },
            log,
        );
    }
    Ok(())
}
