//! The kernels of a cubin, and what each takes of the GPU.
//!
//! NVIDIA does not document where these figures are. They agree with `cuobjdump -res-usage`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use cudalock_core::formats::{u16_at, u32_at};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB};
use object::read::elf::{FileHeader, SectionHeader, Sym};

/// The bit of a symbol's `st_other` that tells a kernel from a device function.
const ENTRY: u8 = 0x10;

// The attributes in `.nv.info` whose value is a symbol's index and a number.
const STACK_SIZE: u8 = 0x12;
const REGISTER_COUNT: u8 = 0x2f;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    /// For each thread.
    pub registers: u32,
    /// The bytes of static shared memory for each block, with those that the GPU reserves.
    pub shared: u64,
    /// The bytes for each thread. They are not known before a device link, nor with some recursion.
    pub stack: Option<u32>,
    /// The bytes of machine code.
    pub code: u64,
}

/// The symbol and the resources of each kernel.
pub fn parse(cubin: &[u8]) -> Result<Vec<(&[u8], Resources)>> {
    let sections = FileHeader64::<LE>::parse(cubin)?.sections(LE, cubin)?;
    let (mut attributes, mut shared_of_section) = (HashMap::new(), HashMap::new());
    for section in sections.iter() {
        let name = sections.section_name(LE, section)?;
        if name == b".nv.info" {
            add_attributes(section.data(LE, cubin)?, &mut attributes)
                .context("its `.nv.info` is cut short")?;
        } else if name.starts_with(b".nv.shared.") {
            // `sh_info` is the section with the kernel's code.
            shared_of_section.insert(section.sh_info(LE) as usize, section.sh_size(LE));
        }
    }

    let symbols = sections.symbols(LE, cubin, SHT_SYMTAB)?;
    let mut kernels = Vec::new();
    for (index, symbol) in symbols.enumerate() {
        let section = symbols.symbol_section(LE, symbol, index)?;
        if symbol.st_other().0 & ENTRY == 0 {
            continue;
        }
        let Some(section) = section else {
            continue;
        };
        let code = sections.section(section)?;
        let attribute = |name| attributes.get(&(name, index.0)).copied();
        let resources = Resources {
            // Old releases have the count only in the top byte of `sh_info`.
            registers: attribute(REGISTER_COUNT).unwrap_or(code.sh_info(LE) >> 24),
            shared: shared_of_section.get(&section.0).copied().unwrap_or(0),
            stack: attribute(STACK_SIZE).filter(|&size| size != u32::MAX),
            code: code.sh_size(LE),
        };
        kernels.push((symbols.symbol_name(LE, symbol)?, resources));
    }
    Ok(kernels)
}

/// Each record has a format, an attribute and two more bytes. In format 4 those are the length of
/// a value that follows.
fn add_attributes(mut records: &[u8], found: &mut HashMap<(u8, usize), u32>) -> Option<()> {
    while let [format, attribute, ..] = *records {
        let length = if format == 4 { u16_at(records, 2)? } else { 0 };
        let value;
        (value, records) = records.get(4..)?.split_at_checked(length.into())?;
        if matches!(attribute, STACK_SIZE | REGISTER_COUNT) {
            found.insert((attribute, u32_at(value, 0)? as usize), u32_at(value, 4)?);
        }
    }
    Some(())
}
