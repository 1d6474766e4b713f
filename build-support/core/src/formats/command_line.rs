//! nvcc's command line, taken apart as nvcc does it. Whoever asks what some flags mean asks here.
//!
//! An option has a short name and a long one. Its value is the next word or follows `=`, and a few
//! one-letter options also take it directly, as in `-O3`. A test holds the tables against `nvcc --help`.

/// The options that take a value, each as its short name and its long one.
const WITH_VALUE: &str = "\
    -D --define-macro -I --include-path -L --library-path -MF --dependency-output \
    -MT --dependency-target-name -O --optimize -Ofc --Ofast-compile -U --undefine-macro -Werror --Werror \
    -Xarchive --archive-options -Xcicc --cicc-options -Xcompiler --compiler-options \
    -Xcudafe --cudafe-options -Xfatbin --fatbin-options -Xlinker --linker-options \
    -Xnvlink --nvlink-options -Xnvprune --nvprune-options -Xptxas --ptxas-options \
    -Xtileiras --tileiras-options -apply-controls --apply-controls -arbin --archiver-binary \
    -arch --gpu-architecture -brief-diag --brief-diagnostics -ccbin --compiler-bindir -code --gpu-code \
    -compress-mode --compress-mode -cudadevrt --cudadevrt -cudart --cudart -dQ --version-ident \
    -ddp --dependency-drive-prefix -default-stream --default-stream \
    -device-entity-has-hidden-visibility --device-entity-has-hidden-visibility \
    -device-stack-protector --device-stack-protector -diag-error --diag-error \
    -diag-suppress --diag-suppress -diag-warn --diag-warn -dopt --dopt -dp --drive-prefix -e --entries \
    -fdevice-sanitize --fdevice-sanitize -fdevice-time-trace --fdevice-time-trace \
    -fdevice-time-trace-granularity --fdevice-time-trace-granularity -fmad --fmad \
    -fmax-errors --fmax-errors -frandom-seed --frandom-seed \
    -ftemplate-backtrace-limit --ftemplate-backtrace-limit -ftemplate-depth --ftemplate-depth -ftz --ftz \
    -gencode --generate-code -hls --host-linker-script -idp --input-drive-prefix -include --pre-include \
    -isystem --system-include -jtd --jump-table-density -keep-dir --keep-dir -l --library \
    -ldir --libdevice-directory -m --machine -maxrregcount --maxrregcount -o --output-file \
    -odir --output-directory -opt-info --optimization-info -optf --options-file -prec-div --prec-div \
    -prec-sqrt --prec-sqrt -rdc --relocatable-device-code -run-args --run-args -sanitize --sanitize \
    -split-compile --split-compile -split-compile-extended --split-compile-extended \
    -static-global-template-stub --static-global-template-stub -std --std -stdlib --stdlib -t --threads \
    -target-dir --target-directory -tile-preview --tile-preview -time --time -x --x";

/// The same for those options without a value that anybody asks about, or that start like a one-letter
/// option with its value.
const SWITCHES: &str = "\
    -E --preprocess -G --device-debug -M --generate-dependencies -MD --generate-dependencies-with-compile \
    -MM --generate-nonsystem-dependencies -MMD --generate-nonsystem-dependencies-with-compile \
    -MP --generate-dependency-targets -V --version -allow-unsupported-compiler --allow-unsupported-compiler \
    -c --compile -clean --clean-targets -cubin --cubin -cuda --cuda -dc --device-c -dlink --device-link \
    -dlto --dlink-time-opt -dryrun --dryrun -dw --device-w -fatbin --fatbin -g --debug -h --help \
    -keep --keep -lib --lib -lineinfo --generate-line-info -link --link -lto --lto -ltoir --ltoir \
    -objtemp --objdir-as-tempdir -optix-ir --optix-ir -ptx --ptx -save-temps --save-temps \
    -tile-only --tile-only -tilebc --tilebc -tilecubin --tilecubin -tilefatbin --tilefatbin \
    -v --verbose -v2 --verbose2";

/// The options whose value may follow the name directly.
const ONE_LETTER: [&str; 7] = ["-D", "-I", "-L", "-O", "-U", "-l", "-t"];

/// The options that list paths, in which a backslash escapes nothing.
const PATH_LISTS: [&str; 5] = ["-I", "-L", "-include", "-isystem", "-optf"];

/// The options that name targets.
pub const TARGET_OPTIONS: [&str; 3] = ["-arch", "-code", "-gencode"];

/// The options with which nvcc writes the text or the code of a single target.
pub const ONE_TARGET_OPTIONS: [&str; 9] = [
    "-E",
    "-M",
    "-MM",
    "-ptx",
    "-cubin",
    "-optix-ir",
    "-ltoir",
    "-tilebc",
    "-tilecubin",
];

/// The options that ask for link-time optimisation of device code.
pub const LTO_OPTIONS: [&str; 2] = ["-dlto", "-lto"];

/// The short name and the long one of the option that has `name` for either.
fn names_in(table: &'static str, name: &str) -> Option<[&'static str; 2]> {
    // A search for the text is much quicker than a walk through the table, in an unoptimised build.
    if !table.contains(name) {
        return None;
    }
    let mut names = table.split(' ');
    std::iter::from_fn(|| Some([names.next()?, names.next()?])).find(|pair| pair.contains(&name))
}

/// Both spellings of the option `name`, if it is in the tables.
pub fn spellings(name: &str) -> Option<[&'static str; 2]> {
    names_in(WITH_VALUE, name).or_else(|| names_in(SWITCHES, name))
}

/// One option with its value, or one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    /// The short name of a known option, and all the text of another. It is empty for a file.
    pub name: String,
    /// An option's value, or the file. `None` for an option that lacks its value, too.
    pub value: Option<String>,
    /// The one or two words that it was given as.
    pub words: Vec<String>,
}

impl Argument {
    pub fn is(&self, names: &[&str]) -> bool {
        names.contains(&self.name.as_str())
    }

    pub fn lacks_value(&self) -> bool {
        self.value.is_none() && names_in(WITH_VALUE, &self.name).is_some()
    }

    /// Whether its value is for another tool, however much it looks like one of nvcc's options.
    pub fn is_for_another_tool(&self) -> bool {
        self.name.starts_with("-X")
    }

    /// Its value as a list. nvcc splits it at commas, except between double quotes.
    pub fn items(&self) -> Vec<String> {
        let has_paths = self.is(&PATH_LISTS);
        let (mut items, mut item, mut is_quoted) = (Vec::new(), String::new(), false);
        let mut characters = self.value.as_deref().unwrap_or_default().chars();
        while let Some(character) = characters.next() {
            is_quoted ^= character == '"';
            match character {
                '"' if has_paths => {}
                '\\' if !has_paths => item.extend(characters.next()),
                ',' if !is_quoted => items.push(std::mem::take(&mut item)),
                _ => item.push(character),
            }
        }
        items.push(item);
        items.retain(|item| !item.is_empty());
        items
    }

    /// The words that the other tool gets, once nvcc's shell has split them.
    pub fn forwarded_words(&self) -> Vec<String> {
        self.items().iter().flat_map(|item| words(item)).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    pub arguments: Vec<Argument>,
}

impl CommandLine {
    /// Unlike nvcc, this also takes a name and its value in one word, as in `.flag("-ccbin g++")`.
    pub fn parse(words: &[String]) -> Self {
        let mut arguments = Vec::new();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let (typed, attached) = match word.split_once(['=', ' ']) {
                Some((name, value)) => (name, Some(value.trim_start())),
                None => (word.as_str(), None),
            };
            let mut given = vec![word.clone()];
            let (name, value) = if !word.starts_with('-') || word == "-" {
                ("", Some(word.as_str()))
            } else if let Some([short, _]) = names_in(WITH_VALUE, typed) {
                let next = if attached.is_none() {
                    words.next()
                } else {
                    None
                };
                given.extend(next.cloned());
                (short, attached.or(next.map(String::as_str)))
            } else if let Some([short, _]) = names_in(SWITCHES, word) {
                (short, None)
            } else if let Some(letter) = ONE_LETTER.iter().find(|name| word.starts_with(*name))
                && (*letter != "-t" || word[2..].parse::<u32>().is_ok())
            {
                (*letter, Some(&word[2..]))
            } else {
                (word.as_str(), None)
            };
            arguments.push(Argument {
                name: name.to_owned(),
                value: value.map(str::to_owned),
                words: given,
            });
        }
        Self { arguments }
    }

    /// Whether any of the options with these short names is given.
    pub fn has(&self, names: &[&str]) -> bool {
        self.arguments.iter().any(|argument| argument.is(names))
    }

    /// Each use of the option with this short name. The empty name gives the files.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Argument> {
        let arguments = self.arguments.iter();
        arguments.filter(move |argument| argument.name == name)
    }

    /// The value of an option of which the last counts.
    pub fn value<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).last()?.value.as_deref()
    }

    /// The items of an option whose lists add up.
    pub fn items(&self, name: &str) -> Vec<String> {
        self.all(name).flat_map(Argument::items).collect()
    }

    /// The words that `-Xcompiler` hands to the host compiler.
    pub fn for_host_compiler(&self) -> Vec<String> {
        let lists = self.all("-Xcompiler");
        lists.flat_map(Argument::forwarded_words).collect()
    }
}

/// The values of these options among a host compiler's words. gcc takes a value as the next word, or
/// directly after the name.
pub fn host_values(words: &[String], names: &[&str]) -> Vec<String> {
    let mut values = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        match names.iter().find_map(|name| word.strip_prefix(name)) {
            Some("") => values.extend(words.next().cloned()),
            Some(attached) => values.push(attached.to_owned()),
            None => {}
        }
    }
    values
}

/// Splits a variable or an options file into words. Quotes keep spaces, and are removed unless they are
/// part of a macro's value.
pub fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let (mut word, mut quote, mut escaped) = (String::new(), None, false);
    for c in line.chars() {
        let in_define = word.starts_with("-D") && word.contains('=');
        match c {
            '"' | '\'' if escaped => word.push(c),
            '"' | '\'' if quote.is_none_or(|open| open == c) => {
                quote = if quote.is_none() { Some(c) } else { None };
                word.extend(in_define.then_some(c));
            }
            _ if c.is_whitespace() && quote.is_none() => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
        escaped = c == '\\' && !escaped;
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> CommandLine {
        CommandLine::parse(&Vec::from_iter(line.split(' ').map(str::to_owned)))
    }

    #[test]
    fn quotes_keep_spaces() {
        let line = r#" -ccbin "/my gcc/g++"  -DA="b c" -DB=\"x\" "#;
        assert_eq!(
            words(line),
            ["-ccbin", "/my gcc/g++", r#"-DA="b c""#, r#"-DB=\"x\""#]
        );
    }

    #[test]
    fn every_spelling_gives_the_short_name() {
        for threads in ["-t 3", "-t3", "-t=3", "--threads=3", "--threads 3"] {
            assert_eq!(parse(threads).value("-t"), Some("3"), "{threads}");
        }
        let line = parse("--generate-line-info -lineinfo -lcublas -Ofc=max -O3 -DA=1 -fPIC k.cu");
        let names = Vec::from_iter(line.arguments.iter().map(|argument| &argument.name));
        let expected = "-lineinfo,-lineinfo,-l,-Ofc,-O,-D,-fPIC,";
        assert_eq!(names, Vec::from_iter(expected.split(',')));
        assert_eq!(line.value("-D"), Some("A=1"));
    }

    #[test]
    fn a_value_is_never_taken_for_an_option_or_a_file() {
        let line = parse("-Xptxas -v -o -ptx -MT k.cu --compiler-options -E -ccbin");
        assert!(!line.has(&["-v", "-ptx", "-E", ""]));
        assert!(line.arguments[4].lacks_value());
    }

    #[test]
    fn lists_are_split_as_nvcc_splits_them() {
        assert_eq!(
            parse(r#"-I a,"b,c" -Id\,e"#).items("-I"),
            ["a", "b,c", r"d\", "e"]
        );
        assert_eq!(
            parse(r#"-DA="x,y",B=1\,2"#).items("-D"),
            [r#"A="x,y""#, "B=1,2"]
        );
        let words = ["-Xcompiler", "-g -O2,-I,/c"].map(str::to_owned);
        let words = CommandLine::parse(&words).for_host_compiler();
        assert_eq!(words, ["-g", "-O2", "-I", "/c"]);
        assert_eq!(host_values(&words, &["-I", "-O"]), ["2", "/c"]);
    }
}
