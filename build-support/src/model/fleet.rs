//! The GPUs and the driver that code is to run on, by the names that people know.

use super::{Bare, Capability, Driver, Gpu, Request, text};

/// Each capability's cards, the best known first.
const CARDS: [(u32, &[&str]); 22] = [
    (35, &["K40", "K20"]),
    (37, &["K80"]),
    (52, &["GTX 980", "M40", "M60", "GTX 970"]),
    (53, &["Jetson Nano", "Jetson TX1"]),
    (60, &["P100"]),
    (
        61,
        &["GTX 1080", "P40", "P4", "GTX 1070", "GTX 1060", "GTX 1050"],
    ),
    (62, &["Jetson TX2"]),
    (70, &["V100", "Titan V"]),
    (72, &["Jetson Xavier", "Xavier"]),
    (
        75,
        &[
            "T4", "RTX 2080", "RTX 2070", "RTX 2060", "GTX 1660", "GTX 1650",
        ],
    ),
    (80, &["A100", "A30", "A800"]),
    (
        86,
        &[
            "RTX 3090",
            "A10",
            "A10G",
            "A40",
            "A16",
            "A2",
            "RTX A6000",
            "RTX A5000",
            "RTX A4000",
            "RTX 3080",
            "RTX 3070",
            "RTX 3060",
            "RTX 3050",
        ],
    ),
    (87, &["Jetson Orin", "Orin"]),
    (
        89,
        &[
            "RTX 4090",
            "L4",
            "L40",
            "L40S",
            "L20",
            "RTX 6000 Ada",
            "RTX 4080",
            "RTX 4070",
            "RTX 4060",
            "RTX 4050",
        ],
    ),
    (90, &["H100", "H200", "GH200", "H20", "H800"]),
    (100, &["B200", "GB200", "B100"]),
    (103, &["B300", "GB300"]),
    (110, &["Jetson Thor", "Thor"]),
    (
        120,
        &[
            "RTX 5090",
            "RTX PRO 6000",
            "RTX 5080",
            "RTX 5070",
            "RTX 5060",
            "RTX 5050",
        ],
    ),
    (121, &["DGX Spark", "GB10"]),
    (50, &["GTX 750", "M10"]),
    (30, &["K10", "GTX 680"]),
];

/// Words in a card's full name that do not change its capability.
const NOISE: [&str; 14] = [
    "nvidia",
    "geforce",
    "tesla",
    "ti",
    "super",
    "laptop",
    "gpu",
    "pcie",
    "nvl",
    "agx",
    "nx",
    "hbm3",
    "sxm",
    "generation",
];

/// What code is judged against.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub gpus: Vec<Gpu>,
    pub driver: Option<Driver>,
}

/// The capabilities that have cards, lowest first, each with its two best known.
pub fn well_known() -> Vec<(Capability, String)> {
    let row = |&(number, cards): &(u32, &[&str])| {
        let distinct = cards
            .iter()
            .take(2)
            .filter(|it| **it == cards[0] || !cards[0].ends_with(**it));
        (Capability::from_number(number), text::join(distinct, ", "))
    };
    let mut rows: Vec<_> = CARDS.iter().map(row).collect();
    rows.sort();
    rows
}

/// `a100` for `NVIDIA A100-SXM4-80GB`.
fn key(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    let is_noise = |word: &str| {
        let size = word.strip_suffix("gb").and_then(text::number);
        NOISE.contains(&word) || word.starts_with("sxm") || size.is_some()
    };
    let key: String = words.filter(|word| !is_noise(word)).collect();
    let key = key.trim_start_matches("rtx").trim_start_matches("gtx");
    key.trim_end_matches("ti").to_owned()
}

fn card(typed: &str) -> Option<Gpu> {
    let wanted = key(typed);
    CARDS.iter().find_map(|&(number, cards)| {
        let name = cards.iter().find(|card| key(card) == wanted)?;
        Some(Gpu {
            capability: Capability::from_number(number),
            name: Some((*name).to_owned()),
        })
    })
}

/// Reads a list of capabilities, generations and cards, such as `7.5, ampere, RTX 4090`.
pub fn parse_gpus(typed: &str) -> Result<Vec<Gpu>, String> {
    let words: Vec<&str> = text::items(typed).collect();
    let mut rest = &words[..];
    let mut gpus = Vec::new();
    while let Some(word) = rest.first() {
        // A card's name may be several words: the longest that names one wins.
        let mut lengths = (1..=rest.len().min(6)).rev();
        if let Some((length, gpu)) = lengths.find_map(|it| Some((it, card(&rest[..it].join(" "))?)))
        {
            gpus.push(gpu);
            rest = &rest[length..];
            continue;
        }
        let targets = Request::parse(word, Bare::Sass).map(|it| it.targets);
        let targets = targets
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or_else(|| no_gpu(word))?;
        gpus.extend(targets.archs().map(|arch| Gpu {
            capability: arch.capability,
            name: None,
        }));
        rest = &rest[1..];
    }
    if gpus.is_empty() {
        return Err("it names no GPU".to_owned());
    }
    Ok(gpus)
}

fn no_gpu(word: &str) -> String {
    let reason = Request::parse(word, Bare::Sass).err().unwrap_or_default();
    let hint = match reason.split_once(';') {
        Some((_, hint)) => format!(";{hint}"),
        None => text::suggestion(
            word,
            CARDS.iter().flat_map(|(_, cards)| cards.iter().copied()),
        ),
    };
    format!(
        "`{word}` is neither a compute capability such as `8.6` nor a known card such as `A100`{hint}"
    )
}

/// Whether a GPU is a consumer card; `None` where cards of both kinds have its capability.
pub fn is_consumer(gpu: &Gpu) -> Option<bool> {
    let is_consumer = |name: &str| {
        let is_numbered = name.contains("RTX") && text::number(&key(name)).is_some();
        is_numbered
            || ["GeForce", "GTX", "Titan", "TITAN"]
                .iter()
                .any(|it| name.contains(it))
    };
    if let Some(name) = &gpu.name {
        return Some(is_consumer(name));
    }
    let cards = CARDS
        .iter()
        .filter(|(number, _)| *number == gpu.capability.number());
    let may_be = cards
        .flat_map(|(_, cards)| *cards)
        .any(|card| card.contains("TX "));
    (!may_be).then_some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_names_the_fleet() {
        for typed in [
            "8.0,8.9",
            "sm_80; SM89\r",
            "80 8.9+PTX",
            "a100 rtx4090",
            "'NVIDIA A100-SXM4-80GB', \"NVIDIA GeForce RTX 4090\"",
            "[A100, ada]",
        ] {
            let gpus = parse_gpus(typed).unwrap();
            let numbers: Vec<u32> = gpus.iter().map(|it| it.capability.number()).collect();
            assert_eq!(numbers, [80, 89], "{typed}");
        }
    }

    #[test]
    fn a_near_miss_gets_a_suggestion() {
        assert!(
            parse_gpus("H1000")
                .unwrap_err()
                .ends_with("did you mean `H100`?")
        );
        assert!(
            parse_gpus("8,6")
                .unwrap_err()
                .ends_with("did you mean `8.0`?")
        );
    }

    #[test]
    fn a_capability_alone_may_not_tell_the_kind_of_card() {
        let kind = |typed| is_consumer(&parse_gpus(typed).unwrap()[0]);
        let kinds = ["RTX 4090", "L4", "RTX A6000", "8.9", "9.0"].map(kind);
        assert_eq!(
            kinds,
            [Some(true), Some(false), Some(false), None, Some(false)]
        );
    }
}
