//! The C++ name of a kernel, from its symbol.
//!
//! A whole demangler would cost every user its compile time. This reads the part of the Itanium C++ ABI's
//! grammar that the names of kernels commonly use; nvcc keeps to that ABI for device code on Windows too.

use crate::model::text;

/// Substitutions let a short symbol expand without bound, and nesting uses the stack.
const LONGEST: usize = 2048;

const BUILT_IN_TYPES: [(&str, &str); 18] = [
    ("v", "void"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("DF16_", "_Float16"),
];

/// `ops::scale<float, 4>` for `_ZN3ops5scaleIfLi4EEEvPT_`, or `ops::scale<..>` if an argument is beyond this
/// reader, as a lambda is. It is the symbol itself if that is not C++.
pub fn name(symbol: &str) -> String {
    let name = Reader::new(symbol).and_then(|mut reader| {
        let whole = reader.name();
        whole.or(reader.template.map(|template| template + "<..>"))
    });
    name.unwrap_or_else(|| symbol.to_owned())
}

/// The whole name with the types of the parameters, which tell overloads apart: `scale(float*, int)`. It is
/// the symbol itself unless all of it can be read.
pub fn with_parameters(symbol: &str) -> String {
    let function = Reader::new(symbol).and_then(|mut reader| reader.function());
    function.unwrap_or_else(|| symbol.to_owned())
}

struct Reader<'a> {
    rest: &'a str,
    /// What `S_`, `S0_` and so on stand for.
    substitutions: Vec<String>,
    /// The template arguments that were read last, which `T_`, `T0_` and so on stand for.
    arguments: Vec<String>,
    /// The name that the first template arguments follow.
    template: Option<String>,
}

impl<'a> Reader<'a> {
    fn new(symbol: &'a str) -> Option<Self> {
        if symbol.len() >= LONGEST {
            return None;
        }
        Some(Self {
            rest: symbol.strip_prefix("_Z")?,
            substitutions: Vec::new(),
            arguments: Vec::new(),
            template: None,
        })
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn until(&mut self, end: char) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end)?;
        Some(taken)
    }

    /// The index in `S_` (0), `S0_` (1) or `T9_` (10), after the letter.
    fn index(&mut self, radix: u32) -> Option<usize> {
        match self.until('_')? {
            "" => Some(0),
            digits => usize::from_str_radix(digits, radix).ok()?.checked_add(1),
        }
    }

    fn remember(&mut self, text: String) -> Option<String> {
        self.substitutions.push(text.clone());
        (text.len() < LONGEST).then_some(text)
    }

    fn function(&mut self) -> Option<String> {
        let name = self.name()?;
        let arguments = self.arguments.clone();
        if name.ends_with('>') {
            // Only a template's symbol has the type of its result.
            self.type_name()?;
        }
        let mut parameters = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with('E') {
            self.arguments.clone_from(&arguments);
            parameters.push(self.type_name()?);
        }
        Some(format!("{name}({})", parameters.join(", ")))
    }

    /// `5scale`, or `N3ops5scaleE`, with template arguments after any part.
    fn name(&mut self) -> Option<String> {
        let is_nested = self.eat("N");
        let mut name = String::new();
        loop {
            let is_known = self.rest.starts_with('S') && !self.rest.starts_with("St");
            if self.eat("St") {
                name = "std".to_owned();
                continue;
            } else if self.eat("S") {
                let index = self.index(36)?;
                name = self.substitutions.get(index)?.clone();
            } else if self.eat("I") {
                self.template.get_or_insert_with(|| name.clone());
                self.arguments = self.template_arguments()?;
                name = format!("{name}<{}>", self.arguments.join(", "));
            } else {
                // `L` marks internal linkage.
                self.eat("L");
                let length = text::leading_number(self.rest)?;
                let digits = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
                let part;
                (part, self.rest) = digits.split_at_checked(length as usize)?;
                // The name of an anonymous namespace is a hash, which is of no use to a reader.
                if !part.starts_with("_GLOBAL__N") && !part.starts_with("_INTERNAL_") {
                    name += if name.is_empty() { "" } else { "::" };
                    name += part;
                }
            }
            let goes_on = if is_nested {
                !self.eat("E")
            } else {
                !name.ends_with('>') && self.rest.starts_with('I')
            };
            if !goes_on {
                return Some(name);
            }
            if !is_known {
                name = self.remember(name)?;
            }
        }
    }

    fn template_arguments(&mut self) -> Option<Vec<String>> {
        let mut arguments = Vec::new();
        while !self.eat("E") {
            if self.eat("J") {
                arguments.extend(self.template_arguments()?);
            } else if self.eat("Xad") {
                // The address of the function that follows.
                arguments.extend(self.template_arguments()?);
            } else if self.eat("L_Z") {
                let function = self.function()?;
                self.until('E')?;
                arguments.push(function.split('(').next()?.to_owned());
            } else if self.eat("L") {
                arguments.push(match (&*self.type_name()?, self.until('E')?) {
                    ("bool", value) => (value != "0").to_string(),
                    (_, value) => value.replace('n', "-"),
                });
            } else {
                arguments.push(self.type_name()?);
            }
        }
        Some(arguments)
    }

    fn type_name(&mut self) -> Option<String> {
        if let Some((_, name)) = BUILT_IN_TYPES.iter().find(|(code, _)| self.eat(code)) {
            return Some((*name).to_owned());
        }
        let start = self.rest;
        let modifiers = [("P", "*"), ("R", "&"), ("K", " const")];
        let name = if let Some((_, mark)) = modifiers.iter().find(|(code, _)| self.eat(code)) {
            self.type_name()? + mark
        } else if self.eat("T") {
            let index = self.index(10)?;
            self.arguments.get(index)?.clone()
        } else {
            self.name()?
        };
        // A substitution alone is not remembered again.
        let read = &start[..start.len() - self.rest.len()];
        if read.starts_with('S') && !read.starts_with("St") && read.ends_with('_') {
            return Some(name);
        }
        self.remember(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn symbols_read_as_their_source() {
        for (symbol, expected) in [
            ("add_one", "add_one"),
            ("_Z3hidPi", "hid(int*)"),
            ("_Z4noneILb1EEvv", "none<true>(void)"),
            (
                "_ZN2ns1tIfLin3EEEvPT_b1P1Esf",
                "ns::t<float, -3>(float*, bool, P, E, short, float)",
            ),
            (
                "_ZN32_GLOBAL__N__47db9b84_4_k_cu_none4anonERiyd",
                "anon(int&, unsigned long long, double)",
            ),
            (
                "_Z4castI6__halfS0_EvPKT_PT0_",
                "cast<__half, __half>(__half const*, __half*)",
            ),
            (
                "_ZN3ops3mapINS_3AddIfEENS1_IdEEEEvT_T0_",
                "ops::map<ops::Add<float>, ops::Add<double>>(ops::Add<float>, ops::Add<double>)",
            ),
            (
                "_Z4copyPKfPfS0_",
                "copy(float const*, float*, float const*)",
            ),
            ("_Z5applyIXadL_Z4relufEEEvPf", "apply<relu>(float*)"),
            ("_Z4modeIL4Mode2EJifEEvv", "mode<2, int, float>(void)"),
        ] {
            assert_eq!(with_parameters(symbol), expected);
            assert_eq!(Some(&*name(symbol)), expected.split('(').next());
        }
        let over_lambda = "_Z3runIZ4mainEUlvE_EvT_";
        assert_eq!(name(over_lambda), "run<..>");
        assert_eq!(with_parameters(over_lambda), over_lambda);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_symbol_has_a_name(symbol in "_Z1k(I|E|N|S_|S0_|T_|P|L|J|St|1a|9é|i|0){0,24}") {
            prop_assert!(with_parameters(&symbol).contains('k'));
        }
    }
}
