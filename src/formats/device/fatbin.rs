//! Fatbins as modules. The core reads their headers.

use anyhow::Result;
use cudalock_core::formats::fatbin;
pub use cudalock_core::formats::fatbin::MAGIC;

use super::module::{Container, Module, ModuleEntry};

fn module(entries: Vec<ModuleEntry<'_>>) -> Module<'_> {
    let container = Container::Fatbin;
    Module { container, entries }
}

/// The fatbins of a file, which follow each other with zeros between them.
pub fn parse_all(bytes: &[u8]) -> Result<Vec<Module<'_>>> {
    let fatbins = fatbin::parse_all(bytes)?.into_iter();
    Ok(fatbins.map(|(_, entries)| module(entries)).collect())
}

/// The fatbin at the start of `bytes`, and its length.
pub fn parse(bytes: &[u8]) -> Result<(Module<'_>, usize)> {
    let (entries, length) = fatbin::parse(bytes)?;
    Ok((module(entries), length))
}

#[cfg(test)]
mod tests {
    use super::super::unpack::Unpacker;
    use super::*;
    use cudalock_core::formats::fatbin::{Kind, LZ4, SPECIFIC, ZSTD};
    use cudalock_core::model::Release;
    use proptest::prelude::*;

    /// A fatbin with one entry for `sm_90a`.
    fn fatbin(kind: u16, flags: u64, payload: &[u8], unpacked_size: usize) -> Vec<u8> {
        let mut header = [0; 64];
        let mut put = |at: usize, value: &[u8]| header[at..at + value.len()].copy_from_slice(value);
        put(0, &kind.to_le_bytes());
        put(4, &[64]);
        put(8, &payload.len().to_le_bytes());
        put(16, &(payload.len() as u32).to_le_bytes());
        put(28, &[90]);
        put(40, &(flags | SPECIFIC).to_le_bytes());
        put(56, &unpacked_size.to_le_bytes());
        let size = (64 + payload.len()).to_le_bytes();
        [MAGIC, &[1, 0, 16, 0], &size, &header, payload].concat()
    }

    fn release(fatbin: &[u8]) -> Option<Release> {
        parse_all(fatbin).unwrap()[0].release(&mut Unpacker::for_file(fatbin.len()))
    }

    #[test]
    fn release_is_found_deep_in_a_cubin_under_every_compression() {
        let cubin = [
            &[0; 300_000][..],
            b"Cuda compilation tools, release 13.2, V13",
        ]
        .concat();
        let zstd = zstd::encode_all(&cubin[..], 1).unwrap();
        let mut lz4 = vec![0; 400_000];
        let length = lz4_flex::block::compress_into(&cubin, &mut lz4).unwrap();
        for (flags, payload) in [(0, &cubin[..]), (ZSTD, &zstd), (LZ4, &lz4[..length])] {
            let bytes = fatbin(2, flags, payload, cubin.len());
            assert_eq!(release(&bytes), Some(Release::new(13, 2)), "{flags:#x}");
            assert_eq!(parse_all(&bytes).unwrap()[0].targets().sass(), ["sm_90a"]);
        }
    }

    #[test]
    fn entry_with_a_huge_stated_size_is_not_unpacked() {
        assert_eq!(release(&fatbin(2, LZ4, &[0; 8], 1 << 42)), None);
    }

    #[test]
    fn unfamiliar_entry_kind_is_reported_as_unfamiliar() {
        let bytes = fatbin(64, 0, &[0; 8], 0);
        assert_eq!(
            parse_all(&bytes).unwrap()[0].entries[0].kind,
            Kind::Unfamiliar(64)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn truncated_fatbin_is_refused(length in 1..88usize) {
            prop_assert!(parse_all(&fatbin(2, 0, &[1; 8], 0)[..length]).is_err());
        }

        #[test]
        fn a_damaged_fatbin_is_refused_or_stays_within_its_bytes(at in 0..88usize, byte: u8) {
            let mut bytes = fatbin(2, ZSTD, &[1; 8], 100);
            bytes[at] = byte;
            if let Ok((module, length)) = parse(&bytes) {
                prop_assert!(length <= bytes.len());
                let release = module.release(&mut Unpacker::for_file(0));
                prop_assert!(at == 0 || release.is_none());
            }
        }
    }
}
