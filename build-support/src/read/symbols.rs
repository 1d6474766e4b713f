//! What a linker sees in objects and archives, ELF or COFF: the names they define and need.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, bail};
use object::read::archive::ArchiveFile;
use object::read::coff::{CoffBigFile, CoffFile, ImportFile};
use object::read::elf::ElfFile64;
use object::{
    Architecture, Endianness, FileKind, Object, ObjectSection, ObjectSymbol, RelocationKind,
    SectionKind,
};

use super::{u16_at, windows};

/// On Windows, a call into a DLL goes through a pointer whose name has this prefix.
const THROUGH_A_POINTER: &str = "__imp_";

/// The processor and system that a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    pub cpu: Architecture,
    pub windows: bool,
}

impl fmt::Display for Abi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let system = if self.windows { "Windows" } else { "Linux" };
        write!(f, "{} {system}", format!("{:?}", self.cpu).to_lowercase())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Symbols {
    /// `None` for an archive with no objects.
    pub abi: Option<Abi>,
    pub defined: BTreeSet<String>,
    /// Undefined and not weak. In an archive, another member may define some of them.
    pub needed: BTreeSet<String>,
    /// Whether code holds absolute addresses, which no shared library or modern program can take.
    pub position_dependent: bool,
}

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(b"!<arch>\n")
}

impl Symbols {
    /// Reads an object, or every object of an archive.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let mut symbols = Self::default();
        if !is_archive(bytes) {
            symbols.add(bytes)?;
            return Ok(symbols);
        }
        for member in ArchiveFile::parse(bytes)?.members() {
            let member = member?;
            let name = || format!("in member {}", String::from_utf8_lossy(member.name()));
            symbols.add(member.data(bytes)?).with_context(name)?;
        }
        Ok(symbols)
    }

    /// Reads only what an archive offers, from its index, which is far quicker on a large one.
    pub fn offered_by(archive: &[u8]) -> Result<Self> {
        let file = ArchiveFile::parse(archive)?;
        let mut symbols = Self::default();
        for symbol in file.symbols()?.context("it has no index of symbols")? {
            let name = symbol?.name();
            // The static runtime has thousands of private names of this form.
            if !name.starts_with(b"libcudart_static_") {
                let name = String::from_utf8_lossy(name);
                symbols
                    .defined
                    .insert(name.trim_start_matches(THROUGH_A_POINTER).to_owned());
            }
        }
        for member in file.members() {
            let abi = abi_of(member?.data(archive)?);
            symbols.abi = symbols.abi.or(abi);
        }
        Ok(symbols)
    }

    fn add(&mut self, bytes: &[u8]) -> Result<()> {
        match FileKind::parse(bytes).context("it is not an object file")? {
            FileKind::Elf64 => self.add_object(&ElfFile64::<Endianness>::parse(bytes)?)?,
            FileKind::Coff => self.add_object(&<CoffFile>::parse(bytes)?)?,
            FileKind::CoffBig => self.add_object(&<CoffBigFile>::parse(bytes)?)?,
            FileKind::CoffImport => {
                let name = ImportFile::parse(bytes)?.symbol();
                self.defined
                    .insert(String::from_utf8_lossy(name).into_owned());
            }
            _ => bail!("it is not a 64-bit ELF or COFF object"),
        }
        self.abi = self.abi.or(abi_of(bytes));
        Ok(())
    }

    fn add_object<'data>(&mut self, file: &impl Object<'data>) -> Result<()> {
        for symbol in file.symbols().filter(|symbol| symbol.is_global()) {
            let name = String::from_utf8_lossy(symbol.name_bytes()?);
            let name = name.trim_start_matches(THROUGH_A_POINTER).to_owned();
            if !symbol.is_undefined() {
                self.defined.insert(name);
            } else if !symbol.is_weak() {
                self.needed.insert(name);
            }
        }
        let is_elf_code = |section: &_| {
            ObjectSection::kind(section) == SectionKind::Text
                && matches!(
                    ObjectSection::flags(section),
                    object::SectionFlags::Elf { .. }
                )
        };
        for section in file.sections().filter(is_elf_code) {
            let absolute = |(_, it): (u64, object::Relocation)| {
                it.kind() == RelocationKind::Absolute && it.size() == 32
            };
            self.position_dependent |= section.relocations().any(absolute);
        }
        Ok(())
    }
}

/// What an object or shared library is for, from its header.
pub fn abi_of(bytes: &[u8]) -> Option<Abi> {
    let (machine, windows) = match FileKind::parse(bytes).ok() {
        Some(FileKind::Elf32 | FileKind::Elf64) => (u16_at(bytes, 18)?, false),
        Some(FileKind::Coff) => (u16_at(bytes, 0)?, true),
        Some(FileKind::CoffBig | FileKind::CoffImport) => (u16_at(bytes, 6)?, true),
        _ => (u16_at(bytes, windows::image_header(bytes)?)?, true),
    };
    let cpu = match (windows, machine) {
        (false, 62) | (true, 0x8664) => Architecture::X86_64,
        (false, 183) | (true, 0xaa64) => Architecture::Aarch64,
        (false, 21) => Architecture::PowerPc64,
        (false, 3) | (true, 0x14c) => Architecture::I386,
        _ => Architecture::Unknown,
    };
    Some(Abi { cpu, windows })
}
