//! Lists of targets and of GPUs. What is read as targets or as a limit reads back from its display.

#![no_main]

use cudalock::internal::model::{Bare, Request, Support, fleet};

libfuzzer_sys::fuzz_target!(|typed: &str| {
    let _ = fleet::parse_gpus(typed);
    if let Ok(support) = Support::parse(typed) {
        assert_eq!(Support::parse(&support.to_string()), Ok(support));
    }
    if let Ok(request) = Request::parse(typed, Bare::SassAndPtx)
        && !request.targets.capabilities().is_empty()
    {
        let again = Request::parse(&request.targets.to_string(), Bare::Sass).unwrap();
        assert_eq!(again.targets, request.targets);
    }
});
