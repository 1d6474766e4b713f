//! What C++ text says of the inputs that a compiler leaves out of its list of headers.
//!
//! Nothing is expanded or evaluated here. So code under a false `#if` counts too, which costs a needless
//! compile at worst.

use super::{find, find_all};

/// The operators that test whether a header exists.
pub const EXISTENCE_OPERATORS: [&str; 2] = ["__has_include", "__has_include_next"];

/// One use of such an operator, or of a macro that stands for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExistenceTest {
    /// Of this header, as in `#if __has_include(<span>)`.
    Of(String),
    /// This macro passes its argument on, as in `#define HAS(x) __has_include(x)`.
    PassedOnBy(String),
    /// Only the preprocessor can tell the header's name. This holds the call.
    Computed(String),
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The name at the start of `text`, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()))
}

/// The header at the start of `text`, between quotes or angle brackets.
fn header_name(text: &str) -> Option<&str> {
    let closing = match text.chars().next()? {
        '"' => '"',
        '<' => '>',
        _ => return None,
    };
    Some(text[1..].split_once(closing)?.0)
}

/// The directives that hold `word`, each on one line, without its `#` and its comments.
fn directives_with(text: &[u8], word: &str) -> Vec<String> {
    let ends_line = |at: &usize| {
        text[*at] == b'\n' && !text[..*at].ends_with(b"\\") && !text[..*at].ends_with(b"\\\r")
    };
    let (mut directives, mut end) = (Vec::new(), 0);
    for at in find_all(text, word.as_bytes()) {
        if at < end {
            continue;
        }
        let start = (0..at).rfind(ends_line).map_or(0, |before| before + 1);
        end = (at..text.len()).find(ends_line).unwrap_or(text.len());
        let line = String::from_utf8_lossy(&text[start..end]);
        let mut line = line.replace("\\\r\n", "").replace("\\\n", "");
        while let Some((before, comment)) = line.split_once("/*") {
            let after = comment.split_once("*/").map_or("", |(_, after)| after);
            line = format!("{before} {after}");
        }
        let code = line.split(" //").next().unwrap_or_default();
        let code = code.trim_start_matches('\u{feff}').trim();
        directives.extend(code.strip_prefix('#').map(|rest| rest.trim().to_owned()));
    }
    directives
}

/// The uses of `tester` in `text`. It is one of the [`EXISTENCE_OPERATORS`], or a macro for one.
pub fn existence_tests(text: &[u8], tester: &str) -> Vec<ExistenceTest> {
    let mut tests = Vec::new();
    for directive in directives_with(text, tester) {
        let (defined, parameters, body) = match split_name(&directive) {
            ("if" | "elif", condition) => (None, None, condition),
            ("define", rest) => {
                let (name, rest) = split_name(rest.trim_start());
                match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
                    Some((parameters, body)) => (Some(name), Some(parameters.trim()), body),
                    None => (Some(name), None, rest),
                }
            }
            _ => continue,
        };
        for (at, _) in body.match_indices(tester) {
            let (before, (name, after)) = (&body[..at], split_name(&body[at..]));
            let is_only_sought = before.trim_end_matches(['(', ' ']).ends_with("defined");
            if name != tester || before.ends_with(is_in_name) || is_only_sought {
                continue;
            }
            let call = after.trim_start().strip_prefix('(');
            let argument = call.and_then(|call| Some(call.split_once(')')?.0.trim()));
            let is_parameter = |name| {
                parameters == Some(name) || (parameters == Some("...") && name == "__VA_ARGS__")
            };
            // A macro's parameters are replaced between angle brackets, but not between quotes.
            let literal = argument.filter(|name| parameters.is_none() || name.starts_with('"'));
            tests.push(match (literal.and_then(header_name), defined) {
                (Some(header), _) => ExistenceTest::Of(header.to_owned()),
                (_, Some(name)) if argument.is_none_or(is_parameter) => {
                    ExistenceTest::PassedOnBy(name.to_owned())
                }
                _ => ExistenceTest::Computed(format!("{tester}({})", argument.unwrap_or("..."))),
            });
        }
    }
    tests
}

/// The names that the `#include` lines of `text` spell out.
pub fn included_names(text: &[u8]) -> Vec<String> {
    let name = |directive: &String| match split_name(directive) {
        ("include" | "include_next", rest) => header_name(rest.trim_start()).map(str::to_owned),
        _ => None,
    };
    Vec::from_iter(directives_with(text, "include").iter().filter_map(name))
}

pub fn has_pragma_once(text: &[u8]) -> bool {
    let is_once = |directive: &String| directive.split_whitespace().eq(["pragma", "once"]);
    directives_with(text, "once").iter().any(is_once)
}

/// The first macro in `text` that expands to the time of the compile or of a file.
pub fn clock_macro(text: &[u8]) -> Option<&'static str> {
    let mut macros = ["__DATE__", "__TIME__", "__TIMESTAMP__"].into_iter();
    macros.find(|name| find(text, name.as_bytes()).is_some())
}

/// A file that an `asm` statement has the assembler read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AssemblerInput {
    /// `.incbin` with this name.
    Data(String),
    /// `.include`, whose file may read others, or a name that is not spelt out.
    Unknown,
}

pub fn assembler_inputs(text: &[u8]) -> Vec<AssemblerInput> {
    let mut inputs = Vec::new();
    for at in find_all(text, b"asm") {
        let Some(code) = assembly_at(&text[at + 3..]) else {
            continue;
        };
        let lower = code.to_ascii_lowercase();
        for (at, directive) in lower.match_indices(".incbin") {
            let name = header_name(code[at + directive.len()..].trim_start());
            inputs.push(match name {
                Some(name) if !name.contains(['\0', '\\']) => AssemblerInput::Data(name.to_owned()),
                _ => AssemblerInput::Unknown,
            });
        }
        let mut after_each = lower.split(".include").skip(1);
        if after_each.any(|after| !after.starts_with(is_in_name)) {
            inputs.push(AssemblerInput::Unknown);
        }
    }
    inputs
}

/// The joined string literals of the statement that goes on with `rest` after the letters `asm`. A NUL
/// stands for anything between them, such as a macro.
fn assembly_at(rest: &[u8]) -> Option<String> {
    let is_qualifier = |byte: &u8| byte.is_ascii_whitespace() || is_in_name(char::from(*byte));
    let mut code = Vec::new();
    let (mut at, mut depth) = (0, 0);
    loop {
        match &rest[at..] {
            // A line marker or a comment.
            [b'\n', b'#', ..] | [b'/', b'/', ..] => at += find(&rest[at + 1..], b"\n")?,
            [b'/', b'*', ..] => at += find(&rest[at..], b"*/")? + 1,
            [b'(', ..] => depth += 1,
            [byte, ..] if depth == 0 && is_qualifier(byte) => {}
            _ if depth == 0 => return None,
            [b')', ..] if depth > 1 => depth -= 1,
            [] | [b')' | b':' | b';', ..] => {
                return Some(String::from_utf8_lossy(&code).into_owned());
            }
            [b'R', b'"', literal @ ..] => {
                let (delimiter, body) = literal.split_at(find(literal, b"(")?);
                let length = find(body, &[b")", delimiter, b"\""].concat())?;
                code.extend_from_slice(&body[1..length]);
                at += 2 * delimiter.len() + length + 3;
            }
            [b'"', literal @ ..] => at += read_string(literal, &mut code)?,
            [byte, ..] if byte.is_ascii_whitespace() || *byte == b'\\' => {}
            _ => code.push(0),
        }
        at += 1;
    }
}

/// Adds the contents of a string literal to `contents`. `literal` starts after its opening quote, and the
/// result is its length with the closing one.
fn read_string(literal: &[u8], contents: &mut Vec<u8>) -> Option<usize> {
    let mut at = 0;
    loop {
        let number = |start: usize, radix: u32, most: usize| {
            let digits = literal[start..].iter().take(most);
            let digits = digits.map_while(|&byte| char::from(byte).to_digit(radix));
            digits.fold((0, start - at), |(value, length), digit| {
                ((u32::from(value) * radix + digit) as u8, length + 1)
            })
        };
        let (byte, length) = match literal[at..] {
            [] | [b'\n', ..] => return None,
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'0'..=b'7', ..] => number(at + 1, 8, 3),
            [b'\\', b'x', ..] => number(at + 2, 16, usize::MAX),
            [b'\\', b'n' | b't' | b'r', ..] => (b' ', 2),
            [b'\\', escaped, ..] => (escaped, 2),
            [byte, ..] => (byte, 1),
        };
        contents.push(byte);
        at += length;
    }
}

#[cfg(test)]
mod tests {
    use super::AssemblerInput::{Data, Unknown};
    use super::ExistenceTest::{Computed, Of, PassedOnBy};
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_test_for_a_header_is_literal_passed_on_or_computed() {
        for (line, expected) in [
            ("#if defined(H) && H (<a/b.h>)", vec![Of("a/b.h".into())]),
            (
                " # elif A || \\\n H( \"c.h\" ) // H(x)",
                vec![Of("c.h".into())],
            ),
            ("#define HAS(x) (H(x))", vec![PassedOnBy("HAS".into())]),
            (
                "#define HAS(...) H(__VA_ARGS__)",
                vec![PassedOnBy("HAS".into())],
            ),
            ("#define HAS H", vec![PassedOnBy("HAS".into())]),
            ("#if H(NAME)", vec![Computed("H(NAME)".into())]),
            ("#define HAS(x) H(<x.h>)", vec![Computed("H(<x.h>)".into())]),
            ("#define HAS(x) H(#x)", vec![Computed("H(#x)".into())]),
            (
                "#ifdef H\n#define H(x) 0\n#endif /* H(x) */\n// H(x)\n#if HH(x)",
                vec![],
            ),
        ] {
            assert_eq!(existence_tests(line.as_bytes(), "H"), expected, "{line}");
        }
    }

    #[test]
    fn includes_and_pragma_once_are_read_from_directives_alone() {
        let text = b"\xef\xbb\xbf#pragma  once\r\n#include <a.h>\n # include_next \"b.h\"\n// #include <c.h>\n";
        assert_eq!(included_names(text), ["a.h", "b.h"]);
        assert!(has_pragma_once(text) && !has_pragma_once(b"// #pragma once"));
    }

    #[test]
    fn the_assemblers_files_are_found_however_the_string_is_written() {
        let blob = || vec![Data("blob".into())];
        for (code, expected) in [
            (r#"asm("a: .incbin \"blob\"; .text");"#, blob()),
            (
                "__asm__ volatile (\".inc\"\n# 3 \"k.cu\"\n\"bin \\\"bl\" \"ob\\\"\");",
                blob(),
            ),
            (r#"asm("\x2eINC\142IN\t\"blob\"");"#, blob()),
            (r#"asm(R"x(.incbin "blob")x" ".text");"#, blob()),
            (r#"asm(".incbin \"" NAME(1) "\"");"#, vec![Unknown]),
            (r#"asm(".include \"more.s\"");"#, vec![Unknown]),
            (
                r#"plasma.include (".incbin"); asm("mov" : "=r"(a.include));"#,
                vec![],
            ),
        ] {
            assert_eq!(assembler_inputs(code.as_bytes()), expected, "{code}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_text_causes_a_panic(text in r##"(asm|H|#define|#if|\.incbin|[R"()<>\\/*x7é \n#])*"##) {
            prop_assert!(assembler_inputs(text.as_bytes()).len() <= text.len());
            prop_assert!(existence_tests(text.as_bytes(), "H").len() <= text.len());
        }
    }
}
