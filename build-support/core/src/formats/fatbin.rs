//! Fatbins: the container in which nvcc keeps one source's code for several targets.
//!
//! Only the headers are read, so nothing is decompressed.
//!
//! NVIDIA does not document the layout. This one agrees with `cuobjdump` from CUDA 9.0 to 13.5.
//!
//! | Offset | In a fatbin's header | In an entry's header |
//! |---|---|---|
//! | 0 | magic | kind |
//! | 4 | version, header size | header size |
//! | 8 | size of the entries | size of the payload, padded |
//! | 16 | | size of the payload, if packed |
//! | 24 | | minor and major version |
//! | 28 | | the 86 of `sm_86` |
//! | 40 | | flags |
//! | 56 | | size when unpacked |

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::{find, u16_at, u32_at, u64_at};
use crate::model::{Arch, Capability, Suffix, Targets};

pub const MAGIC: &[u8] = &[0x50, 0xed, 0x55, 0xba];
const HEADER_SIZE: usize = 16;
const SHORTEST_ENTRY_HEADER: usize = 48;

// Bits of an entry's flags.
const OLDER_COMPRESSION: u64 = 0x1000;
pub const LZ4: u64 = 0x2000;
pub const ZSTD: u64 = 0x8000;
pub const SPECIFIC: u64 = 0x10_0000;
const FAMILY: u64 = 0x20_0000;

/// The limit on pieces of device code in one file. cuBLASLt has about 6,000.
pub const MAX_ENTRIES: usize = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Machine code.
    Sass,
    /// PTX, with the major and minor number of its version, such as 8.4.
    Ptx(u32, u32),
    /// Intermediate code for the device linker or for nvJitLink. No driver loads it.
    LtoIr,
    Unfamiliar(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Lz4,
    Zstd,
    Unfamiliar,
}

/// Code for one target.
#[derive(Clone, Debug)]
pub struct ModuleEntry<'a> {
    pub kind: Kind,
    pub arch: Arch,
    pub compression: Compression,
    pub unpacked_size: usize,
    pub payload: &'a [u8],
    /// Whether a fatbin's header shows that it is machine code from CUDA 13 or later.
    pub is_since_13: bool,
}

/// The machine code and PTX among `entries`.
pub fn targets(entries: &[ModuleEntry]) -> Targets {
    let mut targets = Targets::default();
    for entry in entries {
        match entry.kind {
            Kind::Sass => drop(targets.sass.insert(entry.arch)),
            Kind::Ptx(..) => drop(targets.ptx.insert(entry.arch)),
            Kind::LtoIr | Kind::Unfamiliar(_) => {}
        }
    }
    targets
}

/// The version of each piece of PTX among `entries`.
pub fn ptx_versions(entries: &[ModuleEntry]) -> BTreeMap<Arch, (u32, u32)> {
    let mut versions = BTreeMap::new();
    for entry in entries {
        if let Kind::Ptx(major, minor) = entry.kind {
            versions.insert(entry.arch, (major, minor));
        }
    }
    versions
}

/// The targets of the entries that are compressed with Zstandard.
pub fn zstd_targets(entries: &[ModuleEntry]) -> Targets {
    let mut entries = entries.to_vec();
    entries.retain(|entry| entry.compression == Compression::Zstd);
    targets(&entries)
}

/// The entries of each fatbin that lies anywhere in `bytes`, such as an object or an archive.
pub fn search(mut bytes: &[u8]) -> Vec<Vec<ModuleEntry<'_>>> {
    let mut fatbins = Vec::new();
    while let Some(start) = find(bytes, MAGIC) {
        let (entries, length) = parse(&bytes[start..]).unwrap_or((Vec::new(), MAGIC.len()));
        if !entries.is_empty() {
            fatbins.push(entries);
        }
        bytes = &bytes[start + length..];
    }
    fatbins
}

/// The offset and the entries of each fatbin in a section or file. They follow each other with
/// zeros between them.
pub fn parse_all(bytes: &[u8]) -> Result<Vec<(usize, Vec<ModuleEntry<'_>>)>> {
    let mut fatbins = Vec::new();
    let (mut at, mut entry_count) = (0, 0);
    while let Some(padding) = bytes[at..].iter().position(|&byte| byte != 0) {
        at += padding;
        let (entries, length) =
            parse(&bytes[at..]).with_context(|| format!("at offset {at:#x}"))?;
        entry_count += entries.len().max(1);
        ensure!(
            entry_count <= MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} entries"
        );
        fatbins.push((at, entries));
        at += length;
    }
    Ok(fatbins)
}

/// The entries of the fatbin at the start of `bytes`, and its length.
pub fn parse(bytes: &[u8]) -> Result<(Vec<ModuleEntry<'_>>, usize)> {
    ensure!(bytes.starts_with(MAGIC), "no fatbin starts here");
    let size = u64_at(bytes, 8).context("the header is cut short")? as usize;
    let header_size = usize::from(u16_at(bytes, 6).unwrap_or(0));
    ensure!(header_size >= HEADER_SIZE, "the header is too short");
    let body = bytes.get(header_size..).and_then(|rest| rest.get(..size));
    let mut rest = body.context("the fatbin is cut short")?;

    let mut entries = Vec::new();
    while !rest.is_empty() {
        ensure!(entries.len() < 1024, "a fatbin has more than 1024 entries");
        let (entry, after) = parse_entry(rest)
            .with_context(|| format!("entry {} does not fit its fatbin", entries.len() + 1))?;
        entries.push(entry);
        rest = after;
    }
    Ok((entries, header_size + size))
}

/// The entry at the start of `bytes`, and the bytes that follow it.
fn parse_entry(bytes: &[u8]) -> Option<(ModuleEntry<'_>, &[u8])> {
    let header_size = u32_at(bytes, 4)? as usize;
    let (header, rest) = bytes.split_at_checked(header_size.max(SHORTEST_ENTRY_HEADER))?;
    let (padded, rest) = rest.split_at_checked(u64_at(header, 8)? as usize)?;
    let flags = u64_at(header, 40)?;
    let has_flag = |flag| flags & flag != 0;

    let compression = match () {
        () if has_flag(ZSTD) => Compression::Zstd,
        () if has_flag(LZ4) => Compression::Lz4,
        () if has_flag(OLDER_COMPRESSION) => Compression::Unfamiliar,
        () => Compression::None,
    };
    let (payload, unpacked_size) = match compression {
        Compression::None | Compression::Unfamiliar => (padded, padded.len()),
        Compression::Lz4 | Compression::Zstd => (
            padded.get(..u32_at(header, 16)? as usize)?,
            u64_at(header, 56)? as usize,
        ),
    };
    let suffix = match () {
        () if has_flag(SPECIFIC) => Suffix::Specific,
        () if has_flag(FAMILY) => Suffix::Family,
        () => Suffix::None,
    };
    let kind = match u16_at(header, 0)? {
        1 => Kind::Ptx(u16_at(header, 26)?.into(), u16_at(header, 24)?.into()),
        2 => Kind::Sass,
        8 => Kind::LtoIr,
        other => Kind::Unfamiliar(other),
    };
    let number = u32_at(header, 28)?;
    let capability = Capability::from_number(number);
    // Machine code has version 1.7 in CUDA 12 and 1.8 in CUDA 13, but 1.8 in both from `sm_100` on.
    let version = (u16_at(header, 26)?, u16_at(header, 24)?);
    let entry = ModuleEntry {
        kind,
        arch: Arch { capability, suffix },
        compression,
        unpacked_size,
        payload,
        is_since_13: kind == Kind::Sass && number < 100 && version == (1, 8),
    };
    Some((entry, rest))
}
