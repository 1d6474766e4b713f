//! Recognising a stub or a forward-compatibility library that stands in for the real library.

use std::path::Path;

use super::files;
use super::loader::{Hit, Image};
use crate::formats::stub;
use crate::model::libraries::DRIVER_SONAME;
use crate::model::{Driver, Substitute, SubstituteKind};

/// NVIDIA's stubs are about 100 kB, and the real libraries tens of megabytes.
const MAX_STUB_SIZE: usize = 1 << 20;

/// Whether `path`, or the file that it links to, is in a folder whose name `has_name` accepts.
fn is_in_folder(path: &Path, image: &Image, has_name: impl Fn(&str) -> bool) -> bool {
    let folders = [path, &image.real_path]
        .into_iter()
        .filter_map(Path::parent);
    folders.into_iter().any(|folder| {
        // NVIDIA's container toolkit adds one level: `compat/lib.real`.
        let name = files::name(folder);
        let above = folder.parent().map_or("", files::name);
        has_name(name) || (name.starts_with("lib") && has_name(above))
    })
}

/// Whether the library that was opened as `path` is a toolkit's stub, which is only for linking.
pub fn is_stub(path: &Path, image: &Image) -> bool {
    image.bytes.len() < MAX_STUB_SIZE
        && (is_in_folder(path, image, |name| name == "stubs") || stub::is_stub_code(&image.bytes))
}

/// The soname is a link to a file such as `libcuda.so.580.65.06`. Where copying has turned the link
/// into a file, the package's other files still have the version in their names.
fn compat_version(real_path: &Path) -> Option<Driver> {
    let version_of = |path: &Path| {
        let (library, version) = files::name(path).split_once(".so.")?;
        let is_of_driver = library == "libcuda" || library.starts_with("libnvidia-");
        let driver = Driver::parse(version).ok()?;
        (is_of_driver && !driver.is_unnumbered()).then_some(driver)
    };
    version_of(real_path).or_else(|| {
        let beside = files::list(real_path.parent()?);
        let mut versions = beside.iter().filter_map(|path| version_of(path));
        let first = versions.next()?;
        versions.all(|other| other == first).then_some(first)
    })
}

/// The kind of substitute that the loader found for `soname`, or `None` for the real library.
pub fn identify(soname: &str, Hit { place, image }: &Hit) -> Option<Substitute> {
    let is_compat_folder = |name: &str| name == "compat" || name.starts_with("cuda-compat");
    let kind = if is_stub(&place.path, image) {
        SubstituteKind::Stub
    } else if soname == DRIVER_SONAME && is_in_folder(&place.path, image, is_compat_folder) {
        SubstituteKind::Compat(compat_version(&image.real_path))
    } else {
        return None;
    };
    Some(Substitute {
        kind,
        soname: soname.to_owned(),
        path: place.path.clone(),
        step: place.step.clone(),
    })
}
