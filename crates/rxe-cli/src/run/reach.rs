//! Finds out whether the loader will give a program our libraries.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;
use nix::sys::prctl;
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getgid, getuid};

use super::sys;

/// The file that running `program` would load, and why our libraries cannot reach it, if they
/// cannot. Whatever keeps it from running at all is left for `exec` to report.
pub fn obstacle(program: &OsStr) -> Option<(PathBuf, &'static str)> {
    let program = locate(program)?;
    let file = interpreter(&program).unwrap_or(program);
    let obstacle = privilege(&file).or_else(|| linkage(&file))?;
    Some((file, obstacle))
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.as_bytes().contains(&b'/') {
        return Some(program.into()).filter(runs);
    }
    let search = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    env::split_paths(&search).map(|directory| directory.join(program)).find(runs)
}

/// What the first line of a script names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let name =
        start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(name))).filter(|path| path.is_file())
}

/// The loader ignores its variables in a program that gains privileges.
fn privilege(file: &Path) -> Option<&'static str> {
    let metadata = file.metadata().ok()?;
    let has = |bits: Mode| Mode::from_bits_truncate(metadata.mode()).contains(bits);
    let may_change_ids = prctl::get_no_new_privs() != Ok(true);
    if statvfs(file).ok()?.flags().contains(FsFlags::ST_NOSUID) {
        None
    } else if may_change_ids && has(Mode::S_ISUID) && metadata.uid() != getuid().as_raw() {
        Some("is setuid")
    } else if may_change_ids
        && has(Mode::S_ISGID | Mode::S_IXGRP)
        && metadata.gid() != getgid().as_raw()
    {
        Some("is setgid")
    } else {
        (!getuid().is_root() && sys::has_capabilities(file)).then_some("has file capabilities")
    }
}

fn linkage(path: &Path) -> Option<&'static str> {
    let parse = |file| ElfStream::<AnyEndian, _>::open_stream(file).ok();
    let (file, ours) = (File::open(path).ok()?, File::open(env::current_exe().ok()?).ok()?);
    let (theirs, ours) = (parse(&file)?, parse(&ours)?.ehdr);
    if (theirs.ehdr.class, theirs.ehdr.e_machine) != (ours.class, ours.e_machine) {
        return Some("is built for another architecture");
    }
    let Some(loader) = theirs.segments().iter().find(|segment| segment.p_type == PT_INTERP) else {
        // The loader itself names none, and can be run with a program as its argument.
        let is_loader = path.canonicalize().ok()?.file_name()?.as_bytes().starts_with(b"ld-");
        return (!is_loader).then_some("is statically linked");
    };
    let mut name = vec![0; loader.p_filesz.min(4096) as usize];
    file.read_exact_at(&mut name, loader.p_offset).ok()?;
    String::from_utf8_lossy(&name).contains("ld-musl").then_some("is built for musl")
}
