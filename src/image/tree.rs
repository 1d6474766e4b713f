//! The file system of an image, kept in memory while its layers are laid over each other.
//!
//! No name from a layer reaches the operating system until [`Tree::write`]. Links are followed here, where
//! there is nothing above the top, and are then written as leaves. So nothing is ever written through one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cudalock_core::system::files;

const MAX_DEPTH: usize = 128;
const MAX_LINKS: usize = 40;
const MAX_NODES: usize = 2_000_000;

/// What is not a folder.
#[derive(Clone)]
pub enum Leaf {
    /// A file whose contents are in the file of this number, in the folder given to [`Tree::write`].
    File(usize),
    Symlink(PathBuf),
}

enum Kind {
    Folder(Folder),
    Leaf(Leaf),
}

struct Node {
    /// The last layer that wrote it or anything in it. A whiteout hides only what lower layers wrote.
    layer: usize,
    kind: Kind,
}

type Folder = BTreeMap<OsString, Node>;

#[derive(Default)]
pub struct Tree {
    top: Folder,
    layer: usize,
    nodes_made: usize,
}

impl Tree {
    pub fn start_layer(&mut self) {
        self.layer += 1;
    }

    /// Adds a folder. One that is already there keeps its contents, and anything else is replaced.
    pub fn add_folder(&mut self, parent: &Path, name: &OsStr) -> Result<()> {
        let layer = self.layer;
        let folder = self.make_folders(parent)?;
        let kind = match folder.remove(name).map(|node| node.kind) {
            Some(existing @ Kind::Folder(_)) => existing,
            _ => Kind::Folder(Folder::new()),
        };
        folder.insert(name.to_owned(), Node { layer, kind });
        Ok(())
    }

    /// Replaces whatever has that name with `leaf`, or with nothing.
    pub fn set(&mut self, parent: &Path, name: &OsStr, leaf: Option<Leaf>) -> Result<()> {
        let layer = self.layer;
        let folder = self.make_folders(parent)?;
        match leaf.map(Kind::Leaf) {
            Some(kind) => folder.insert(name.to_owned(), Node { layer, kind }),
            None => folder.remove(name),
        };
        Ok(())
    }

    /// The file or symbolic link that a hard link to this name stands for.
    pub fn leaf(&self, parent: &Path, name: &OsStr) -> Result<Option<Leaf>> {
        let mut steps = self.resolve(parent)?;
        steps.push(name.to_owned());
        Ok(match self.find(&steps) {
            Some(Kind::Leaf(leaf)) => Some(leaf.clone()),
            _ => None,
        })
    }

    /// Removes what lower layers put at `name` in `parent`, or with no name, anywhere in `parent`.
    pub fn hide(&mut self, parent: &Path, name: Option<&OsStr>) -> Result<()> {
        let layer = self.layer;
        let folder = self.make_folders(parent)?;
        match name {
            None => folder.retain(|_, node| keep_own(node, layer)),
            Some(name)
                if folder
                    .get_mut(name)
                    .is_some_and(|node| keep_own(node, layer)) => {}
            Some(name) => drop(folder.remove(name)),
        }
        Ok(())
    }

    fn find(&self, steps: &[OsString]) -> Option<&Kind> {
        let (name, parents) = steps.split_last()?;
        let mut folder = &self.top;
        for step in parents {
            match &folder.get(step)?.kind {
                Kind::Folder(inner) => folder = inner,
                Kind::Leaf(_) => return None,
            }
        }
        Some(&folder.get(name)?.kind)
    }

    /// The names that lead from the top to `path`, with its links followed. They need not exist.
    fn resolve(&self, path: &Path) -> Result<Vec<OsString>> {
        let mut pending: Vec<Component> = path.components().rev().collect();
        let mut steps = Vec::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part {
                Component::Normal(name) => steps.push(name.to_owned()),
                Component::ParentDir => drop(steps.pop()),
                Component::RootDir | Component::Prefix(_) => steps.clear(),
                Component::CurDir => {}
            }
            ensure!(
                steps.len() < MAX_DEPTH,
                "folders nest more than {MAX_DEPTH} deep"
            );
            if let Some(Kind::Leaf(Leaf::Symlink(target))) = self.find(&steps) {
                links += 1;
                ensure!(links <= MAX_LINKS, "the links that lead to it form a loop");
                steps.pop();
                pending.extend(target.components().rev());
            }
        }
        Ok(steps)
    }

    /// The folder at `path`, for one more entry. A layer need not list the folders of its files.
    fn make_folders(&mut self, path: &Path) -> Result<&mut Folder> {
        let steps = self.resolve(path)?;
        self.nodes_made += 1;
        ensure!(
            self.nodes_made <= MAX_NODES,
            "the layers have more than {MAX_NODES} entries"
        );
        let mut folder = &mut self.top;
        for step in steps {
            let node = folder.entry(step).or_insert_with(|| {
                self.nodes_made += 1;
                Node {
                    layer: self.layer,
                    kind: Kind::Folder(Folder::new()),
                }
            });
            node.layer = self.layer;
            match &mut node.kind {
                Kind::Folder(inner) => folder = inner,
                Kind::Leaf(_) => bail!("a file is in the place of its folder"),
            }
        }
        Ok(folder)
    }

    /// Makes the folder `top`, with hard links to the numbered files in `contents`.
    pub fn write(&self, top: &Path, contents: &Path) -> Result<()> {
        fs::create_dir(top)?;
        write_folder(&self.top, top, contents)
    }
}

/// Removes what lower layers wrote below `node`, and says whether `layer` wrote the node itself.
fn keep_own(node: &mut Node, layer: usize) -> bool {
    if let Kind::Folder(folder) = &mut node.kind {
        folder.retain(|_, inner| keep_own(inner, layer));
    }
    node.layer == layer
}

/// Each call here fails if the name exists, as it may on a file system that ignores case.
fn write_folder(folder: &Folder, path: &Path, contents: &Path) -> Result<()> {
    for (name, node) in folder {
        let path = path.join(name);
        match &node.kind {
            Kind::Folder(_) => fs::create_dir(&path),
            Kind::Leaf(Leaf::File(number)) => {
                fs::hard_link(contents.join(number.to_string()), &path)
            }
            Kind::Leaf(Leaf::Symlink(target)) => files::symlink(target, &path),
        }
        .with_context(|| format!("its file {} cannot be written", path.display()))?;
        if let Kind::Folder(inner) = &node.kind {
            write_folder(inner, &path, contents)?;
        }
    }
    Ok(())
}
