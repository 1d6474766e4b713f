//! The kernels of PTX and of cubins, with the size of each parameter.
//!
//! Sizes are all that both kinds of code record, so they are all that is read.

use super::{elf, find, find_all, u16_at, u32_at};
use crate::model::order;
use crate::model::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub symbol: String,
    /// The bytes of each parameter, or else the declaration of one that has no size.
    pub sizes: Result<Vec<u32>, String>,
}

/// The kernels that PTX defines: `.visible .entry scale(.param .u64 a, .param .align 8 .b8 b[16]) {`.
pub fn of_ptx(ptx: &[u8]) -> Vec<Signature> {
    let mut kernels = Vec::new();
    for at in find_all(ptx, b".entry") {
        let line = ptx[..at].rsplit(|&byte| byte == b'\n').next();
        let before = String::from_utf8_lossy(line.unwrap_or_default());
        // Anything else before it makes it a declaration, a comment or part of a file's name.
        if !matches!(before.trim(), "" | ".visible" | ".weak") {
            continue;
        }
        let rest = &ptx[at + b".entry".len()..];
        let head = String::from_utf8_lossy(&rest[..find(rest, b"{").unwrap_or(0)]);
        let head = text::join(head.lines().filter_map(|line| line.split("//").next()), " ");
        let (name, rest) = head.split_once('(').unwrap_or((&head, ")"));
        let (list, directives) = rest.split_once(')').unwrap_or((rest, ""));
        // A semicolon ends a declaration whose definition comes later.
        if name.contains(';') || directives.trim_start().starts_with(';') {
            continue;
        }
        let Some(symbol) = name.split_whitespace().next() else {
            continue;
        };
        let parameters = list.split(',').map(str::trim).filter(|one| !one.is_empty());
        let size = |declaration: &str| parameter_size(declaration).ok_or(declaration.to_owned());
        kernels.push(Signature {
            symbol: symbol.to_owned(),
            sizes: parameters.map(size).collect(),
        });
    }
    kernels
}

fn parameter_size(declaration: &str) -> Option<u32> {
    let bits = declaration.split_whitespace().find_map(|word| {
        let word = word.strip_prefix('.')?;
        text::number(word.strip_prefix(['b', 'u', 's', 'f'])?)
    })?;
    match declaration.split_once('[') {
        Some((_, count)) => text::number(count.strip_suffix(']')?)?.checked_mul(bits / 8),
        None => Some(bits / 8),
    }
}

/// The kernels of a cubin. Each has a bank of constants for its parameters, which other functions lack.
pub fn of_cubin(cubin: &[u8]) -> Vec<Signature> {
    let sections = elf::sections(cubin).unwrap_or_default();
    let with_prefix = |prefix: &'static [u8]| {
        let sections = sections.iter();
        sections.filter_map(move |section| Some((section.name.strip_prefix(prefix)?, section.data)))
    };
    let mut attributes = std::collections::BTreeMap::new();
    attributes.extend(with_prefix(b".nv.info."));
    let kernel = |(name, _)| Signature {
        symbol: String::from_utf8_lossy(name).into_owned(),
        sizes: attributes
            .get(name)
            .and_then(|attributes| sizes_in_attributes(attributes))
            .ok_or_else(|| "an attribute of an unfamiliar form".to_owned()),
    };
    with_prefix(b".nv.constant0.").map(kernel).collect()
}

/// Reads a kernel's `.nv.info` section. An attribute is a byte for its form, one for its kind, and two
/// that hold its value or, in form 4, the length of the value that follows.
fn sizes_in_attributes(mut rest: &[u8]) -> Option<Vec<u32>> {
    const PARAMETER: u8 = 0x17;
    /// Takes its place where a kernel's parameters fill more than 4 kB.
    const LARGE_PARAMETER: u8 = 0x45;
    const ALL_PARAMETER_BYTES: u8 = 0x19;
    let (mut parameters, mut total, mut end) = (Vec::new(), 0, 0);
    while let [form, kind, ..] = *rest {
        let short = u16_at(rest, 2)?;
        let length = if form == 4 { usize::from(short) } else { 0 };
        let (value, after) = rest[4..].split_at_checked(length)?;
        rest = after;
        let size = match kind {
            PARAMETER => u32_at(value, 8)? >> 18,
            LARGE_PARAMETER => u16_at(value, 8)?.into(),
            ALL_PARAMETER_BYTES => {
                total = short.into();
                continue;
            }
            _ => continue,
        };
        // The value starts with four unused bytes, the parameter's ordinal, and its offset.
        parameters.push((u16_at(value, 4)?, size));
        end = end.max(u32::from(u16_at(value, 6)?) + size);
    }
    order::sort(&mut parameters);
    // A release that described parameters in a new way would otherwise seem to have none.
    (end == total).then(|| parameters.into_iter().map(|(_, size)| size).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_definitions_are_kernels() {
        let ptx = b".file 1 \"a.entry b.cu\"\n// .entry old()\n\
            .extern .entry elsewhere(.param .u32 a);\n\
            .visible .entry later\n(\n.param .u32 a\n)\n;\n\
            .visible .entry later(\r\n.param .u32 a // count, at most (4)\r\n)\r\n.maxntid 1, 1, 1\r\n{ }\n\
            .entry bare { }\n\
            .weak .entry mixed(.param .u64 .ptr .align 1 p, .param .align 8 .b8 s[16], .param .u8 b) { }\n\
            .entry opaque(.param .texref t) { }";
        let kernels = of_ptx(ptx).into_iter();
        assert_eq!(
            Vec::from_iter(kernels.map(|kernel| (kernel.symbol, kernel.sizes))),
            [
                ("later".to_owned(), Ok(vec![4])),
                ("bare".to_owned(), Ok(vec![])),
                ("mixed".to_owned(), Ok(vec![8, 16, 1])),
                ("opaque".to_owned(), Err(".param .texref t".to_owned())),
            ]
        );
        for length in 0..ptx.len() {
            assert!(of_ptx(&ptx[..length]).len() <= 4);
        }
    }

    #[test]
    fn attributes_that_do_not_add_up_give_no_sizes() {
        let parameter = [4, 0x17, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xf0, 0x21, 0];
        let whole = [&[3, 0x19, 8, 0][..], &parameter].concat();
        assert_eq!(sizes_in_attributes(&whole), Some(vec![8]));
        for length in 2..whole.len() {
            assert_eq!(sizes_in_attributes(&whole[..length]), None, "{length}");
        }
    }
}
