//! Rust identifiers: checking those that a script gives, and making them from the names of files and kernels.

use cudalock_core::compile::Kernel;
use cudalock_core::formats::kernel_names;
use cudalock_core::model::order;

/// The words that no edition lets an identifier be.
const KEYWORDS: &str = "_ Self abstract as async await become box break const continue crate do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return \
    self static struct super trait true try type typeof unsafe unsized use virtual where while yield";

pub fn is_keyword(word: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}

pub fn is_identifier(word: &str) -> bool {
    !word.is_empty() && word == with_underscores(word) && !word.as_bytes()[0].is_ascii_digit()
}

fn with_underscores(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// `ROI_ALIGN` for `roi-align`, and `_2D` for `2d`.
pub fn constant(text: &str) -> String {
    let name = with_underscores(text).to_ascii_uppercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name
    } else {
        format!("_{name}")
    }
}

/// The Rust module that goes with a constant. It must not hide the crate that checked launches use.
pub fn module(constant: &str) -> String {
    let name = constant.to_ascii_lowercase();
    if is_keyword(&name) || name == "cudarc" {
        name + "_"
    } else {
        name
    }
}

/// `OPS_SCALE_HALF_NEG4` for `ops::scale<__half, -4>`.
fn of_cpp_name(name: &str) -> String {
    let name = name.replace('*', " ptr").replace('-', "neg");
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words = words.map(|word| word.trim_start_matches('_'));
    constant(&Vec::from_iter(words.filter(|word| !word.is_empty())).join("_"))
}

/// A distinct constant for each kernel of a module: the shortest of its name, its name with the types of
/// its parameters, and its symbol. None is `MODULE`.
pub fn of_kernels(kernels: &[Kernel]) -> Vec<String> {
    let longer_names: [fn(&str) -> String; 2] = [
        |symbol| of_cpp_name(&kernel_names::with_parameters(symbol)),
        |symbol| format!("KERNEL_{}", symbol.replace('$', "_S_")),
    ];
    let name = |kernel: &Kernel| of_cpp_name(&kernel_names::name(&kernel.symbol));
    let mut names = Vec::from_iter(kernels.iter().map(name));
    for longer_name in longer_names {
        let mut uses = order::map_of([("MODULE".to_owned(), 1_usize), ("_".to_owned(), 1)]);
        for name in &names {
            *uses.entry(name.clone()).or_default() += 1;
        }
        for (name, kernel) in names.iter_mut().zip(kernels) {
            if uses[name] > 1 {
                *name = longer_name(&kernel.symbol);
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_gets_a_name_of_its_own() {
        let expected = [
            ("add_one", "ADD_ONE"),
            ("_Z4castI6__halfLin4EEvPT_", "CAST_HALF_NEG4"),
            ("_Z4fillPf", "FILL_FLOAT_PTR"),
            ("_Z4fillPKi", "FILL_INT_CONST_PTR"),
            ("q4_k", "KERNEL_q4_k"),
            ("q4_K", "KERNEL_q4_K"),
            ("module", "KERNEL_module"),
            ("__", "KERNEL___"),
            ("_2d", "_2D"),
        ];
        let kernels = expected.map(|(symbol, _)| Kernel {
            symbol: symbol.to_owned(),
            sizes: None,
        });
        assert_eq!(of_kernels(&kernels), expected.map(|(_, name)| name));
    }
}
