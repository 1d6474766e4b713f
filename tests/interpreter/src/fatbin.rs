//! Takes the PTX out of the fatbin that an object registers.

use std::io::Read;

use crate::fault::{Fault, Result};

const MAGIC: u64 = 0xba55_ed50;
const PTX_KIND: u64 = 1;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

/// Enough of a fatbin to tell its length.
pub(crate) const HEADER_BYTES: usize = 16;

fn damaged(what: impl std::fmt::Display) -> Fault {
    Fault::unsupported(format!("cannot read the fatbin: {what}"))
}

fn part(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    let found = bytes.get(start..).and_then(|rest| rest.get(..length));
    found.ok_or_else(|| damaged("it ends early"))
}

fn field(bytes: &[u8], start: usize, length: usize) -> Result<u64> {
    Ok(little_endian(part(bytes, start, length)?))
}

/// The number that up to eight bytes hold.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    let mut wide = [0; 8];
    wide[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(wide)
}

/// The length of the whole fatbin that starts with `header`.
pub(crate) fn length(header: &[u8]) -> Result<usize> {
    if field(header, 0, 4)? != MAGIC {
        return Err(damaged("its magic number is wrong"));
    }
    Ok((field(header, 6, 2)? + field(header, 8, 8)?) as usize)
}

/// The first PTX in `fatbin`.
pub(crate) fn ptx(fatbin: &[u8]) -> Result<String> {
    let mut start = field(fatbin, 6, 2)? as usize;
    while start < fatbin.len() {
        let header = part(fatbin, start, field(fatbin, start + 4, 4)? as usize)?;
        let payload = part(fatbin, start + header.len(), field(header, 8, 8)? as usize)?;
        if field(header, 0, 2)? == PTX_KIND {
            let text = String::from_utf8(decompress(header, payload)?).map_err(damaged)?;
            return Ok(text.trim_end_matches('\0').to_owned());
        }
        start += header.len() + payload.len();
    }
    Err(Fault::unsupported(
        "the kernels were built with no PTX, so they cannot run without a GPU: \
         add `+PTX` to the targets, as in CUDALOCK_ARCHS=8.0+PTX",
    ))
}

fn decompress(header: &[u8], payload: &[u8]) -> Result<Vec<u8>> {
    let flags = field(header, 40, 8)?;
    if flags & (LZ4 | ZSTD) == 0 {
        return Ok(payload.to_vec());
    }
    let compressed = part(payload, 0, field(header, 16, 4)? as usize)?;
    if flags & LZ4 != 0 {
        let size = field(header, 56, 8)? as usize;
        return lz4_flex::block::decompress(compressed, size).map_err(damaged);
    }
    let mut text = Vec::new();
    let mut decoder = ruzstd::decoding::StreamingDecoder::new(compressed).map_err(damaged)?;
    decoder.read_to_end(&mut text).map_err(damaged)?;
    Ok(text)
}
