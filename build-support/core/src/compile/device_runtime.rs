//! The static library that device code needs in order to launch kernels itself.

use crate::model::libraries::DEVICE_RUNTIME;
use crate::model::{Finding, LinkedLibrary};
use crate::runtime::library_search::{self, LibrarySearch};
use crate::runtime::rules::{for_another_machine, library_not_found};
use crate::selection::Selection;
use crate::system::Env;

pub fn find(env: &Env, selection: &Selection) -> Result<LinkedLibrary, Finding> {
    let Selection {
        toolkit, platform, ..
    } = selection;
    // The device runtime should come from nvcc's toolkit. In a cross build that toolkit may have no
    // libraries for the target, so also look beside the target's runtime.
    let beside_runtime = &match selection.runtime() {
        Some(runtime) if platform.is_cross() => library_search::folders_beside(&runtime.path),
        _ => Vec::new(),
    };
    let library = LibrarySearch {
        env,
        platform,
        toolkit,
        beside_runtime,
    }
    .find(DEVICE_RUNTIME, false)
    .map_err(|reason| library_not_found(toolkit, DEVICE_RUNTIME, false, reason))?;
    for_another_machine(&library, platform).map_or(Ok(library.into()), Err)
}
