//! Shared libraries with no code, written directly: a linker is too slow for thousands of them.

pub const VERSIONS: [&str; 2] = ["V1", "V2"];
const LOADER: &str = "ld-linux-x86-64.so.2";

#[derive(Debug, Default)]
pub struct Library {
    pub is_for_arm: bool,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// How many of [`VERSIONS`] it defines.
    pub versions: usize,
    /// Each with its version index: 1 for none, 2 for the first, and `0x8000` added if hidden.
    pub exports: Vec<(String, u16)>,
    pub imports: Vec<Import>,
}

#[derive(Debug)]
pub struct Import {
    pub name: String,
    pub is_weak: bool,
    /// A needed library and one of its versions.
    pub version: Option<(String, &'static str)>,
}

/// Numbers, each with its width in bytes.
fn record(fields: &[(usize, usize)]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|&(value, width)| value.to_le_bytes()[..width].to_vec())
        .collect()
}

fn hash(name: &str) -> usize {
    let step = |hash: usize, byte: u8| {
        let hash = (hash << 4) + usize::from(byte);
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    };
    name.bytes().fold(0, step)
}

impl Library {
    pub fn bytes(&self) -> Vec<u8> {
        let mut strings = vec![0];
        let mut string = |text: &str| {
            strings.extend(text.bytes().chain([0]));
            strings.len() - text.len() - 1
        };
        let needed = self.needed.iter().map(String::as_str).chain([LOADER]);
        let mut dynamic: Vec<(usize, usize)> = needed.map(|name| (1, string(name))).collect();
        for (tag, value) in [(14, &self.soname), (15, &self.rpath), (29, &self.runpath)] {
            dynamic.extend(value.as_deref().map(|value| (tag, string(value))));
        }

        let (mut symbols, mut indexes, mut relocations) = (vec![0; 24], vec![0; 2], Vec::new());
        // Like every real library, it needs a version of glibc's.
        let mut needs = vec![(LOADER, "GLIBC_2.2.5")];
        for import in &self.imports {
            let info = if import.is_weak { 0x21 } else { 0x11 };
            // `R_X86_64_GLOB_DAT`, into the padding of the file's header.
            relocations.extend(record(&[(8, 8), (6, 4), (symbols.len() / 24, 4), (0, 8)]));
            symbols.extend(record(&[
                (string(&import.name), 4),
                (info, 2),
                (0, 2),
                (0, 8),
                (0, 8),
            ]));
            needs.extend(
                import
                    .version
                    .as_ref()
                    .map(|(library, version)| (library.as_str(), *version)),
            );
            indexes.extend(record(&[(
                if import.version.is_some() {
                    needs.len() + 3
                } else {
                    1
                },
                2,
            )]));
        }
        for (name, index) in &self.exports {
            symbols.extend(record(&[
                (string(name), 4),
                (0x11, 2),
                (1, 2),
                (8, 8),
                (0, 8),
            ]));
            indexes.extend(index.to_le_bytes());
        }
        let next =
            |position: usize, count: usize, size| if position + 1 == count { 0 } else { size };
        let mut version_needs = Vec::new();
        for (position, (library, version)) in needs.iter().enumerate() {
            version_needs.extend(record(&[
                (1, 2),
                (1, 2),
                (string(library), 4),
                (16, 4),
                (next(position, needs.len(), 32), 4),
            ]));
            version_needs.extend(record(&[
                (hash(version), 4),
                (0, 2),
                (position + 4, 2),
                (string(version), 4),
                (0, 4),
            ]));
        }
        let mut definitions = Vec::new();
        for (position, name) in ["base"]
            .iter()
            .chain(&VERSIONS[..self.versions])
            .enumerate()
        {
            let (flags, next) = (
                usize::from(position == 0),
                next(position, self.versions + 1, 28),
            );
            definitions.extend(record(&[
                (1, 2),
                (flags, 2),
                (position + 1, 2),
                (1, 2),
                (hash(name), 4),
                (20, 4),
                (next, 4),
            ]));
            definitions.extend(record(&[(string(name), 4), (0, 4)]));
        }
        // One bucket, whose chain runs from the last symbol to the first.
        let count = symbols.len() / 24;
        let links = [1, count, count - 1, 0].into_iter().chain(0..count - 1);
        let hash_table = record(&Vec::from_iter(links.map(|word| (word, 4))));

        dynamic.extend([
            (8, relocations.len()),
            (9, 24),
            (10, strings.len()),
            (11, 24),
        ]);
        let mut tables = vec![
            (5, strings),
            (6, symbols),
            (4, hash_table),
            (7, relocations),
        ];
        tables.extend([(0x6fff_fff0, indexes), (0x6fff_fffe, version_needs)]);
        tables.extend((self.versions > 0).then_some((0x6fff_fffc, definitions)));
        self.assemble(tables, dynamic)
    }

    /// One writable segment that holds the headers, the tables and the dynamic entries.
    fn assemble(&self, tables: Vec<(usize, Vec<u8>)>, mut dynamic: Vec<(usize, usize)>) -> Vec<u8> {
        let mut file = vec![0; 64 + 3 * 56];
        for (tag, table) in tables {
            dynamic.push((tag, file.len()));
            file.extend(table);
            file.resize(file.len().next_multiple_of(8), 0);
        }
        let start = file.len();
        for (tag, value) in dynamic.into_iter().chain([(0, 0)]) {
            file.extend(record(&[(tag, 8), (value, 8)]));
        }
        let machine = if self.is_for_arm { 183 } else { 62 };
        let segment = |kind, at, size| {
            record(&[
                (kind, 4),
                (6, 4),
                (at, 8),
                (at, 8),
                (at, 8),
                (size, 8),
                (size, 8),
                (4096, 8),
            ])
        };
        let headers = [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            record(&[
                (3, 2),
                (machine, 2),
                (1, 4),
                (0, 8),
                (64, 8),
                (0, 8),
                (0, 4),
                (64, 2),
                (56, 2),
                (3, 2),
                (64, 2),
                (0, 4),
            ]),
            segment(1, 0, file.len()),
            segment(2, start, file.len() - start),
            segment(0x6474_e551, 0, 0),
        ]
        .concat();
        file[..headers.len()].copy_from_slice(&headers);
        file
    }
}
