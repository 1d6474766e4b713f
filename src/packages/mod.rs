//! Python and conda packages, as their records on disk describe them: who owns a file, what each
//! declares that it needs, and the commands that would change them. Nothing is run or fetched.

mod conda;
mod distribution;
mod installer;
mod inventory;
mod metadata;
pub mod names;
pub mod nvidia;
mod package;
mod walk;

pub use cudalock_core::python::read_text;
pub use distribution::wheel_package;
pub use installer::Installer;
pub use inventory::{Inventory, PackageId};
pub use package::{Package, Source};
pub use walk::shared_libraries;
