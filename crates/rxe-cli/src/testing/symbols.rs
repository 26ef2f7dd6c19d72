//! From addresses to functions and lines.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::Path;

use addr2line::Loader;
use elf::ElfStream;
use elf::endian::AnyEndian;
use rxe_check::run::Frame;
use serde::Serialize;

/// A call in a program, with as much as its file tells of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Place {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    binary: String,
    address: u64,
}

impl Place {
    /// Whether it is in an inline function of `<infiniband/verbs.h>` or `<rdma/rdma_verbs.h>`.
    fn is_in_a_header(&self) -> bool {
        let is_theirs = |name: &str| name.trim_start_matches('_').starts_with("ibv_");
        match &self.file {
            Some(file) => {
                ["infiniband/verbs.h", "rdma/rdma_verbs.h"].iter().any(|it| file.ends_with(it))
            }
            None => self.function.as_deref().is_some_and(is_theirs),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        self.function.iter().try_for_each(|function| write!(f, "in {function} "))?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "at {}:{line}", short(file)),
            _ => write!(f, "at {}+{:#x}", short(&self.binary), self.address),
        }
    }
}

#[derive(Default)]
pub struct Symbols(HashMap<OsString, Option<Loader>>);

impl Symbols {
    /// The program's own call, and then its callers.
    pub fn resolve(&mut self, frames: &[Frame]) -> Vec<Place> {
        let places = frames.iter().flat_map(|frame| self.places(frame));
        places.skip_while(Place::is_in_a_header).collect()
    }

    /// One for each function that was inlined there.
    fn places(&mut self, Frame { file, address }: &Frame) -> Vec<Place> {
        let (binary, address) = (file.to_string_lossy().into_owned(), *address);
        let bare = Place { function: None, file: None, line: None, binary, address };
        let loader = self.0.entry(file.clone()).or_insert_with(|| Loader::new(file).ok());
        let mut frames = loader.as_ref().and_then(|loader| loader.find_frames(address).ok());
        let described = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).map(|frame| Place {
            function: frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).map(Into::into),
            line: frame.location.and_then(|location| location.line),
            ..bare.clone()
        });
        match described.collect::<Vec<_>>() {
            none if none.is_empty() => {
                vec![Place { function: symbol(file.as_ref(), address), ..bare }]
            }
            places => places,
        }
    }
}

/// The symbol that covers `address`. In a stripped file the nearest one is seldom that.
fn symbol(file: &Path, address: u64) -> Option<String> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(file).ok()?).ok()?;
    [ElfStream::symbol_table, ElfStream::dynamic_symbol_table].into_iter().find_map(|table| {
        let (symbols, names) = table(&mut elf).ok()??;
        let found = symbols.iter().find(|it| address.wrapping_sub(it.st_value) < it.st_size)?;
        let name = names.get(found.st_name as usize).ok()?;
        Some(addr2line::demangle_auto(name.into(), None).into_owned())
    })
}
