//! Windows libraries: the DLL behind an import library, a DLL's exports, and a runtime's release.

use std::collections::BTreeSet;

use object::read::archive::ArchiveFile;
use object::read::coff::ImportFile;

use super::{find, string_at, u16_at, u32_at};
use crate::model::{Release, text};

/// The release in a runtime's version resource: `NVIDIA CUDA Runtime, Version 13.0.96`, in UTF-16.
///
/// DLLs and static libraries carry it. An import library does not.
pub fn runtime_release(bytes: &[u8]) -> Option<Release> {
    let mut words = Vec::new();
    for &letter in b"NVIDIA CUDA Runtime, Version " {
        words.extend_from_slice(&[letter, 0]);
    }
    let after = &bytes[find(bytes, &words)? + words.len()..];
    let version: String = after
        .iter()
        .step_by(2)
        .take(16)
        .map(|&it| char::from(it))
        .collect();
    let (major, minor) = version.split_once('.')?;
    Some(Release::new(
        text::number(major)?,
        text::leading_number(minor)?,
    ))
}

/// The DLL that an archive makes a program load, if it is an import library.
pub fn imported_dll(archive: &[u8]) -> Option<String> {
    let members = ArchiveFile::parse(archive).ok()?.members();
    members.map_while(Result::ok).find_map(|member| {
        let import = ImportFile::parse(member.data(archive).ok()?).ok()?;
        Some(String::from_utf8_lossy(import.dll()).into_owned())
    })
}

/// Where a DLL's COFF header starts, if it is a DLL or program.
pub fn image_header(bytes: &[u8]) -> Option<usize> {
    let signature = u32_at(bytes, 0x3c).filter(|_| bytes.starts_with(b"MZ"))? as usize;
    let is_image = bytes.get(signature..)?.starts_with(b"PE\0\0");
    is_image.then_some(signature + 4)
}

/// The names that a 64-bit DLL exports. `None` if it is damaged, or of another kind.
pub fn exports(dll: &[u8]) -> Option<BTreeSet<String>> {
    const PE32_PLUS: u16 = 0x20b;
    const SECTION_SIZE: usize = 40;
    let number = |offset: usize| Some(u32_at(dll, offset)? as usize);
    let header = image_header(dll)?;
    let optional = header + 20;
    u16_at(dll, optional).filter(|magic| *magic == PE32_PLUS)?;
    let sections = optional + usize::from(u16_at(dll, header + 16)?);
    let section_count = usize::from(u16_at(dll, header + 2)?);
    let offset_of = |address: usize| {
        (0..section_count).find_map(|index| {
            let section = sections + index * SECTION_SIZE;
            let (start, size) = (number(section + 12)?, number(section + 16)?);
            let inside = address.checked_sub(start).filter(|it| *it < size)?;
            Some(number(section + 20)? + inside)
        })
    };
    let directory = offset_of(number(optional + 112)?)?;
    let (count, names) = (number(directory + 24)?, offset_of(number(directory + 32)?)?);
    let name = |index: usize| {
        let name = string_at(dll, offset_of(number(names + 4 * index)?)?)?;
        Some(String::from_utf8_lossy(name).into_owned())
    };
    let mut exports = BTreeSet::new();
    for index in 0..count {
        exports.insert(name(index)?);
    }
    Some(exports)
}
