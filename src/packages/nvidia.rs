//! The former names of the catalogue's functions. This file goes with its last caller.

use cudalock_core::model::libraries::{self, LibraryPackage};

pub use super::is_library_package;

pub struct Distribution;

impl Distribution {
    pub fn of(file_name: &str) -> Option<&'static LibraryPackage> {
        libraries::package_of_file(file_name)
    }

    pub fn of_symbol(symbol: &str) -> Option<&'static LibraryPackage> {
        libraries::package_of_symbol(symbol)
    }
}
