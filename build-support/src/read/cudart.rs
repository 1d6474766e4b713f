//! The release of a CUDA runtime, from its machine code.
//!
//! Names cannot be trusted (wheels rename the file, and a soname gives no minor release), and asking
//! the library would mean running it. But behind `cudaRuntimeGetVersion` every runtime has a small
//! function that stores the release through its argument, and the constant is there to read.

use super::find_all;
use crate::model::Release;

/// The release of the runtime whose code is `bytes`: a shared library, or a static one's archive.
///
/// `None` if there is no such constant, or if there are several that differ.
pub fn release(bytes: &[u8]) -> Option<Release> {
    let mut found = x86_64(bytes)
        .chain(aarch64(bytes))
        .filter_map(Release::from_number);
    let first = found.next()?;
    found.all(|other| other == first).then_some(first)
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The operands of `mov dword ptr [rdi], imm32`.
fn x86_64(bytes: &[u8]) -> impl Iterator<Item = u32> + '_ {
    find_all(bytes, &[0xc7, 0x07]).filter_map(|at| word_at(bytes, at + 2))
}

/// The operands of `mov w2, #imm16` before `mov w0, #0; str w2, [x1]; ret`.
fn aarch64(bytes: &[u8]) -> impl Iterator<Item = u32> + '_ {
    const STORE_AND_RETURN: &[u8] = b"\x00\x00\x80\x52\x22\x00\x00\xb9\xc0\x03\x5f\xd6";
    const MOV_W2: u32 = 0x5280_0002;
    const OPERAND: u32 = 0xffff << 5;
    find_all(bytes, STORE_AND_RETURN)
        .filter_map(|at| word_at(bytes, at.checked_sub(4)?))
        .filter(|word| word & !OPERAND == MOV_W2)
        .map(|word| (word & OPERAND) >> 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(number: u32) -> Vec<u8> {
        [&[0xc7, 0x07][..], &number.to_le_bytes()].concat()
    }

    #[test]
    fn stores_of_other_numbers_are_passed_over() {
        let code = [store(1), store(12040), store(65536), store(12040)].concat();
        assert_eq!(release(&code), Some(Release::new(12, 4)));
    }

    #[test]
    fn doubt_gives_no_answer() {
        assert_eq!(release(&[store(12040), store(13000)].concat()), None);
        assert_eq!(release(&store(12040)[..5]), None);
    }
}
