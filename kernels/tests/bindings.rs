//! The bindings that the crate ships are what `.bindings()` makes of its headers.

use std::fs;

#[test]
#[cfg_attr(
    not(feature = "check-bindings"),
    ignore = "needs libclang and `--features check-bindings`"
)]
fn the_shipped_bindings_are_current() {
    let generated =
        fs::read_to_string(concat!(env!("OUT_DIR"), "/cudalock_kernels_bindings.rs")).unwrap();
    let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bindings.rs");
    if std::env::var_os("CUDALOCK_TEST_UPDATE").is_some_and(|value| value == "1") {
        fs::write(shipped, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(shipped).unwrap() == generated,
        "{shipped} is out of date; run this test with CUDALOCK_TEST_UPDATE=1"
    );
}
