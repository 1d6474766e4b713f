//! One loaded file: its symbols, its runtime, its driver and its device code.

use std::path::Path;

use anyhow::Result;

use super::Pass;
use crate::gate::Subject;
use crate::judge::gate::symbols::Needer;
use crate::judge::gate::{Load, Runtime, Source, driver, name};
use crate::observe::host::Host;
use crate::observe::loader::binding::Bindings;
use crate::observe::loader::{FileId, Image};
use crate::read::contents::{self, Contents, Form};
use crate::read::cudart;

impl Pass<'_> {
    pub(super) fn judge_file(
        &mut self,
        load: &Load,
        file: FileId,
        bindings: &Bindings,
    ) -> Result<()> {
        let loaded = &load.process.files[file];
        let (path, image) = (&loaded.place.path, &loaded.image);
        let input = self.gate.inputs.get(&image.real_path);
        let is_hosts = self
            .host
            .is_some_and(|host| file < host.process.files.len());
        // Of a file that was not asked about, the device code matters if it is the user's or like it.
        let is_examined = input.is_some()
            || (!is_hosts && (bindings.imports_runtime || contents::is_stamped(&image.bytes)));
        let mut runtime = bindings.runtime.map(|it| self.runtime(load, it));
        let mut contents = Contents::default();
        if is_examined {
            contents = Contents::read(&image.bytes, Form::Linked(self.loader.machine))?;
            if !bindings.imports_runtime && !image.is_runtime() {
                runtime = self.release(image).map(|release| Runtime {
                    path: path.clone(),
                    release: Some(release),
                    whence: format!("the static one that is linked into {}", path.display()),
                    source: Source::Contained,
                });
            }
        }
        let runtime = runtime.as_ref();
        let in_earnest = input.is_some_and(|it| it.is_named) || bindings.imports_runtime;
        let device = &self
            .gate
            .device(&contents, image.bytes.len(), runtime, in_earnest);
        let needer = Needer {
            load,
            file,
            bindings,
            device,
            runtime,
        };
        self.log.add(needer.judge());

        let needs_driver = image.dynamic.needed.iter().any(|it| it == driver::SONAME);
        let opens_cuda = bindings.calls_dlopen
            && !needs_driver
            && runtime.is_none()
            && !image.is_runtime()
            && contents.names_cuda_libraries();
        if opens_cuda && !self.log.openers.contains(path) {
            self.log.openers.push(path.clone());
        }
        let mut has_compat_driver = false;
        if needs_driver || opens_cuda || runtime.is_some() {
            has_compat_driver = self.judge_driver(load, path, bindings.runtime.unwrap_or(file));
        }
        if is_examined {
            let uses_cuda = !contents.is_empty() || bindings.imports_runtime;
            self.judge_torch(image, uses_cuda && !load.is_plug_in);
            let contents = &contents;
            self.gate.judge_device(
                &Subject {
                    path,
                    contents,
                    device,
                    runtime,
                    has_compat_driver,
                },
                self.log,
            );
        }
        Ok(())
    }

    /// Judges the driver's library that `opener` would get, and says whether it is a compatibility one.
    fn judge_driver(&mut self, load: &Load, path: &Path, opener: FileId) -> bool {
        let Some((place, image)) = load.process.would_open(self.loader, driver::SONAME, opener)
        else {
            return false;
        };
        let is_compat = driver::is_compat(&place, &image);
        let gpus = if is_compat {
            &self.gate.fleet().gpus[..]
        } else {
            &[]
        };
        self.log
            .add_once(&place.path, driver::impostor(path, &place, &image, gpus));
        is_compat
    }

    /// A CPU-only torch is a fault for a file that is `meant_for_gpus`, or that needs its CUDA half.
    fn judge_torch(&mut self, image: &Image, meant_for_gpus: bool) {
        let is_of_torch =
            |it: &String| it.starts_with("libtorch_cuda") || it.starts_with("libc10_cuda");
        let lacks_cuda = |host: &&Host| {
            let needs_runtime = host
                .process
                .missing
                .iter()
                .any(|it| cudart::is_name(&it.name));
            let has_cuda_half = host
                .process
                .files
                .iter()
                .any(|it| is_of_torch(&name(&it.place.path)));
            host.torch.is_some() && host.runtime().is_none() && !needs_runtime && !has_cuda_half
        };
        if meant_for_gpus || image.dynamic.needed.iter().any(is_of_torch) {
            self.log
                .add(self.host.filter(lacks_cuda).map(Host::without_cuda));
        }
    }
}
