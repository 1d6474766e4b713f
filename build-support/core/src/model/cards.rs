//! GPUs, by the names that people know.

use super::order;
use super::{Capability, Gpu, text};

/// Each capability's cards, the best known first. A mistyped name gets the earlier of two equally
/// close cards as its suggestion.
#[rustfmt::skip]
const CARDS: [(u32, &[&str]); 22] = [
    (30, &["K10", "GTX 680"]),
    (35, &["K40", "K20", "K40m", "K40c", "K20m", "K20c", "K20Xm"]),
    (37, &["K80"]),
    (50, &["GTX 750", "M10", "Quadro K620", "Quadro K2200"]),
    (52, &["GTX 980", "M40", "M60", "GTX 970", "GTX 960", "GTX 950", "GTX Titan X", "M4", "M6",
        "Quadro M4000", "Quadro M5000", "Quadro M6000"]),
    (53, &["Jetson Nano", "Jetson TX1"]),
    (60, &["P100", "Quadro GP100"]),
    (61, &["GTX 1080", "P40", "P4", "P6", "GTX 1070", "GTX 1060", "GTX 1050", "GT 1030", "Titan Xp",
        "Titan X Pascal", "MX150", "MX250", "MX350", "Quadro P400", "Quadro P600", "Quadro P620",
        "Quadro P1000", "Quadro P2000", "Quadro P2200", "Quadro P4000", "Quadro P5000",
        "Quadro P6000"]),
    (62, &["Jetson TX2"]),
    (70, &["V100", "Titan V", "V100S", "Quadro GV100"]),
    (72, &["Jetson Xavier", "Xavier"]),
    (80, &["A100", "A30", "A800", "A100X", "A100D", "A30X"]),
    (86, &["RTX 3090", "A10", "A10G", "A10M", "A40", "A16", "A2", "RTX A6000", "RTX A5500",
        "RTX A5000", "RTX A4500", "RTX A4000", "RTX A3000", "RTX A2000", "RTX A1000", "RTX A500",
        "RTX A400", "RTX 3080", "RTX 3070", "RTX 3060", "RTX 3050", "RTX 2050", "MX570"]),
    (87, &["Jetson Orin", "Orin", "Jetson Orin Nano", "Orin Nano"]),
    (89, &["RTX 4090", "L4", "L40", "L40S", "L40G", "L20", "L2", "RTX 6000 Ada", "RTX 5880 Ada",
        "RTX 5000 Ada", "RTX 4500 Ada", "RTX 4000 Ada", "RTX 3500 Ada", "RTX 3000 Ada",
        "RTX 2000 Ada", "RTX 1000 Ada", "RTX 500 Ada", "RTX 4080", "RTX 4070", "RTX 4060",
        "RTX 4050"]),
    (90, &["H100", "H200", "GH200", "H20", "H800"]),
    (100, &["B200", "GB200", "B100"]),
    (103, &["B300", "GB300"]),
    (110, &["Jetson Thor", "Thor"]),
    (120, &["RTX 5090", "RTX PRO 6000", "RTX PRO 5000", "RTX PRO 4500", "RTX PRO 4000",
        "RTX PRO 3000", "RTX PRO 2000", "RTX PRO 1000", "RTX PRO 500", "RTX 5080", "RTX 5070",
        "RTX 5060", "RTX 5050"]),
    (121, &["DGX Spark", "GB10"]),
    (75, &["T4", "RTX 2080", "RTX 2070", "RTX 2060", "GTX 1660", "GTX 1650", "GTX 1630",
        "Titan RTX", "T4G", "T400", "T500", "T550", "T600", "T1000", "T1200", "MX450", "MX550",
        "Quadro T1000", "Quadro T2000", "Quadro RTX 3000", "Quadro RTX 4000", "Quadro RTX 5000",
        "Quadro RTX 6000", "Quadro RTX 8000"]),
];

/// Words in a card's full name that do not change its capability.
const IGNORED_WORDS: &str = "nvidia geforce tesla grid ti super d v2 laptop mobile embedded gpu pcie nvl \
    agx nx tegra nvgpu generation server workstation edition with max q design sff oem mig ls ac 3e dgxs fhhl";

/// The capabilities that have cards, lowest first, each with its two best known.
pub fn well_known() -> Vec<(Capability, String)> {
    let row = |&(number, cards): &(u32, &[&str])| {
        // Skip a second name that only shortens the first, as `Orin` does `Jetson Orin`.
        let distinct = cards
            .iter()
            .take(2)
            .filter(|card| **card == cards[0] || !cards[0].ends_with(**card));
        (Capability::from_number(number), text::join(distinct, ", "))
    };
    let mut rows: Vec<_> = CARDS.iter().map(row).collect();
    order::sort(&mut rows);
    rows
}

/// Reduces a card's name to the part that identifies it: `a100` for `NVIDIA A100-SXM4-80GB`.
fn lookup_key(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    // A board's part number may end the name: `A100-PG509-200`.
    let board = lower
        .split_once("-pg")
        .filter(|(_, number)| !number.contains(' '));
    let lower = board.map_or(lower.as_str(), |(name, _)| name);
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    let is_ignored = |word: &str| {
        // The memory of a card or of a share of it: `80gb`, `144g`, `24q`, `1g.5gb`.
        let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_size =
            unit != word && (matches!(unit, "gb" | "g" | "q" | "c") || unit.starts_with("g."));
        // Elsewhere `Blackwell` is a generation, and the next item of a list.
        let is_brand = word == "blackwell" && lower.contains("pro");
        is_size
            || is_brand
            || word.starts_with("sxm")
            || word.starts_with("hbm")
            || IGNORED_WORDS.split(' ').any(|ignored| ignored == word)
    };
    let key: String = words.filter(|word| !is_ignored(word)).collect();
    let key = key.trim_start_matches("rtx").trim_start_matches("gtx");
    let key = key.trim_end_matches("super").trim_end_matches("ti");
    key.replace("090d", "090")
}

/// The name of every card.
pub fn names() -> impl Iterator<Item = &'static str> {
    CARDS.iter().flat_map(|(_, cards)| cards.iter().copied())
}

/// The card that a name stands for, however much of its full name is given.
pub fn named(typed: &str) -> Option<Gpu> {
    let wanted = lookup_key(typed);
    CARDS.iter().find_map(|&(number, cards)| {
        let name = cards.iter().find(|card| lookup_key(card) == wanted)?;
        Some(Gpu {
            capability: Capability::from_number(number),
            name: Some((*name).to_owned()),
        })
    })
}

/// Whether a GPU is a consumer card; `None` where cards of both kinds have its capability.
pub fn is_consumer(gpu: &Gpu) -> Option<bool> {
    let is_consumer = |name: &str| {
        // `RTX 4090` is a consumer card, but `RTX A6000` and `RTX 6000 Ada` are not.
        let is_numbered = name.contains("RTX") && text::number(&lookup_key(name)).is_some();
        is_numbered
            || ["GeForce", "GTX", "Titan", "TITAN", "GT ", "MX"]
                .iter()
                .any(|brand| name.contains(brand))
    };
    if let Some(name) = &gpu.name {
        return Some(is_consumer(name));
    }
    let cards = CARDS
        .iter()
        .filter(|(number, _)| *number == gpu.capability.number());
    let has_consumer_card = cards
        .flat_map(|(_, cards)| *cards)
        .any(|card| card.contains("TX "));
    (!has_consumer_card).then_some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_alone_may_not_tell_the_kind_of_card() {
        let cards = ["RTX 4090", "L4", "RTX A6000"].map(|name| named(name).unwrap());
        let gpus = [cards.to_vec(), crate::testing::gpus(&[89, 90])].concat();
        let kinds: Vec<_> = gpus.iter().map(is_consumer).collect();
        assert_eq!(
            kinds,
            [Some(true), Some(false), Some(false), None, Some(false)]
        );
    }
}
