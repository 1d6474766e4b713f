//! ELF files, as the loader reads them.
//!
//! CUDA exists for 64-bit little-endian machines alone, so other files are only recognised.

mod dynamic;
mod symbols;

use std::fmt;

use anyhow::{Context, Result, bail};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

pub use dynamic::Dynamic;
pub use symbols::{Import, Symbols, VersionNeed};

pub const MAGIC: &[u8] = b"\x7fELF";

/// The processor that a file is for: its `e_machine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine(pub u16);

impl Machine {
    pub const X86_64: Self = Self(elf::EM_X86_64.0);
    pub const AARCH64: Self = Self(elf::EM_AARCH64.0);
    pub const POWERPC64: Self = Self(elf::EM_PPC64.0);
    /// A GPU: the file is a cubin.
    pub const CUDA: Self = Self(190);

    /// From a `target_arch` of Rust's, such as `x86_64`.
    pub fn of_target_arch(arch: &str) -> Option<Self> {
        match arch {
            "x86_64" => Some(Self::X86_64),
            "aarch64" => Some(Self::AARCH64),
            "powerpc64" => Some(Self::POWERPC64),
            _ => None,
        }
    }

    /// The name that Linux has for it.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::X86_64 => Some("x86_64"),
            Self::AARCH64 => Some("aarch64"),
            Self::POWERPC64 => Some("powerpc64le"),
            _ => None,
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.pad(name),
            None => write!(f, "ELF machine {}", self.0),
        }
    }
}

/// What the first bytes of a file say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// An object that has yet to be linked.
    Object(Machine),
    /// A program or a shared library.
    Linked(Machine),
    /// 32-bit, big-endian, or a core dump.
    Foreign,
}

/// What `bytes` are, if they start with a whole ELF header.
pub fn identify(bytes: &[u8]) -> Option<Identity> {
    if !bytes.starts_with(MAGIC) || bytes.len() < size_of::<FileHeader64<LE>>() {
        return None;
    }
    let Ok(header) = header(bytes) else {
        return Some(Identity::Foreign);
    };
    let machine = Machine(header.e_machine(LE).0);
    Some(match header.e_type(LE) {
        elf::ET_REL => Identity::Object(machine),
        elf::ET_EXEC | elf::ET_DYN => Identity::Linked(machine),
        _ => Identity::Foreign,
    })
}

pub(super) fn header(bytes: &[u8]) -> Result<&FileHeader64<LE>> {
    match FileHeader64::<LE>::parse(bytes) {
        Ok(header) if header.is_little_endian() => Ok(header),
        _ => bail!("it is not a 64-bit little-endian ELF file"),
    }
}

/// One named part of a file.
pub struct Section<'a> {
    pub name: &'a [u8],
    pub data: &'a [u8],
    pub is_code: bool,
}

/// The sections that have bytes in the file. There are none once `sstrip` has been at it.
pub fn sections(bytes: &[u8]) -> Result<Vec<Section<'_>>> {
    const CUT_SHORT: &str = "it is cut short or damaged: its sections lie past its end";
    let table = header(bytes)?.sections(LE, bytes).context(CUT_SHORT)?;
    let mut sections = Vec::new();
    let mut total = 0;
    for section in table.iter() {
        let data = section.data(LE, bytes).context(CUT_SHORT)?;
        total += data.len();
        // A cubin gives some of its bytes two names.
        if total > 4 * bytes.len() {
            bail!("it is damaged: its sections overlap");
        }
        sections.push(Section {
            name: table.section_name(LE, section).unwrap_or_default(),
            data,
            is_code: section.sh_flags(LE).contains(elf::SHF_EXECINSTR),
        });
    }
    Ok(sections)
}
