//! A whole CUDA home: one folder of links, in the layout that torch, CMake, `cc` and cudarc expect.
//!
//! NVIDIA's wheels and conda's packages each have a layout of their own, and a host keeps its
//! libraries apart from any toolkit. The home joins the chosen toolkit, the host's libraries and those
//! that were fetched, and writes to none of them.

mod layout;
mod scripts;
mod sources;
mod store;
mod variables;

use std::path::{Path, PathBuf};

pub use scripts::{GENCODE_VARIABLE, PROXY_VARIABLE};
pub use sources::Sources;
pub use store::folder;

use crate::model::Finding;
use crate::selection::Selection;
use crate::system::Env;

/// A CUDA home that is complete on disk, and the choices that it was made for.
pub struct Home<'a> {
    pub root: PathBuf,
    /// The program that other tools are given as nvcc.
    pub nvcc: PathBuf,
    selection: &'a Selection,
}

impl<'a> Home<'a> {
    /// Returns the home for `selection` below the folder `homes`, and makes it first unless it is
    /// whole.
    pub fn assemble(
        env: &Env,
        selection: &'a Selection,
        sources: &Sources,
        homes: &Path,
    ) -> Result<Self, Finding> {
        // Links need a privilege there, and NVIDIA's installer already gives the usual layout.
        if cfg!(windows) {
            return Ok(Self {
                root: selection.toolkit.root.clone(),
                nvcc: selection.toolkit.nvcc.clone(),
                selection,
            });
        }
        let root = homes.join(store::name(selection, sources));
        let layout = layout::plan(env, selection, sources, &root);
        store::ensure(env, selection, &layout, &root)?;
        Ok(Self {
            nvcc: root.join("bin/nvcc"),
            root,
            selection,
        })
    }
}
