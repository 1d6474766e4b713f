//! The archive of a library's objects.
//!
//! `ar` loads every installed linker plug-in, which takes longer than all the rest of a run with nothing
//! to compile. So an archive of plain ELF objects is written here, and the caller's archiver makes the others.

use std::path::PathBuf;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

use crate::formats::link::LTO_MARK;
use crate::system::files;

const MAGIC: &[u8] = b"!<arch>\n";

/// The size of each member's header.
const MEMBER_HEADER_SIZE: usize = 60;

/// What GNU `ar crsD` writes: an index of symbols, a table of names, and the objects.
/// `None` if an object is not plain ELF, or lies past the 4 GiB that such an index can reach.
pub fn gnu_archive(paths: &[PathBuf], objects: &[Vec<u8>]) -> Option<Vec<u8>> {
    let (mut symbols, mut names, mut members) = (Vec::new(), Vec::new(), Vec::new());
    // For each symbol, the offset in `members` of the object that defines it.
    let mut member_offsets = Vec::new();
    for (path, bytes) in paths.iter().zip(objects) {
        for symbol in ElfFile64::<Endianness>::parse(&bytes[..]).ok()?.symbols() {
            if symbol.is_global() && !symbol.is_undefined() {
                symbols.extend_from_slice(
                    symbol
                        .name_bytes()
                        .ok()
                        .filter(|name| *name != LTO_MARK.as_bytes())?,
                );
                symbols.push(0);
                member_offsets.push(members.len());
            }
        }
        // A member named `/<offset>` has its real name at that offset in the table of names.
        add_member(&mut members, &format!("/{}", names.len()), "644", bytes);
        names.extend_from_slice(format!("{}/\n", files::name(path)).as_bytes());
    }
    symbols.resize(symbols.len().next_multiple_of(2), 0);
    names.resize(names.len().next_multiple_of(2), b'\n');

    // The index is a count, an offset from the start of the archive for each symbol, and the symbols'
    // names. Its numbers are 32-bit and big-endian.
    let members_start = MAGIC.len()
        + MEMBER_HEADER_SIZE
        + 4 * (1 + member_offsets.len())
        + symbols.len()
        + MEMBER_HEADER_SIZE
        + names.len();
    let mut index = u32::try_from(member_offsets.len())
        .ok()?
        .to_be_bytes()
        .to_vec();
    for offset in member_offsets {
        index.extend_from_slice(&u32::try_from(members_start + offset).ok()?.to_be_bytes());
    }
    index.extend_from_slice(&symbols);

    let mut archive = MAGIC.to_vec();
    add_member(&mut archive, "/", "0", &index);
    add_member(&mut archive, "//", "", &names);
    archive.extend_from_slice(&members);
    Some(archive)
}

/// Appends a member. Its date, owner and group are zero, or blank if `mode` is blank.
fn add_member(archive: &mut Vec<u8>, name: &str, mode: &str, bytes: &[u8]) {
    let (zero, size) = (if mode.is_empty() { "" } else { "0" }, bytes.len());
    let header = format!("{name:16}{zero:12}{zero:6}{zero:6}{mode:8}{size:<10}`\n");
    archive.extend_from_slice(header.as_bytes());
    archive.extend_from_slice(bytes);
    archive.resize(archive.len().next_multiple_of(2), b'\n');
}
