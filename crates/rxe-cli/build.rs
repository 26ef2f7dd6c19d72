//! Builds the C libraries and embeds them, because `cargo install` installs only programs.
//!
//! `RXE_LIBRARIES` names a directory of libraries that are already built. If it is empty, or the
//! build is only for clippy or a fuzzer, nothing is embedded.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use rxe_abi_build::{Build, LIBRARIES, workspace};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=RXE_LIBRARIES");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let unused = ["CLIPPY_ARGS", "CARGO_CFG_FUZZING"].iter().any(|name| env::var(name).is_ok());
    let libraries = match env::var_os("RXE_LIBRARIES") {
        Some(directory) if !directory.is_empty() => {
            let libraries = LIBRARIES.map(|name| workspace().join(&directory).join(name));
            watch(&libraries);
            libraries.to_vec()
        }
        None if !unused => build(&out)?,
        _ => Vec::new(),
    };

    let mut hasher = DefaultHasher::new();
    let mut files = String::new();
    for (name, path) in LIBRARIES.iter().zip(libraries) {
        hasher.write(&fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?);
        files += &format!("({name:?}, include_bytes!({path:?})),");
    }
    let source = format!(
        "const NAMES: &[&str] = &{LIBRARIES:?};
         const FILES: &[(&str, &[u8])] = &[{files}];
         const DIGEST: u64 = {};",
        hasher.finish()
    );
    Ok(fs::write(out.join("libraries.rs"), source)?)
}

fn build(out: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    // OUT_DIR changes with the features in use. Its profile's directory does not, so the nested
    // build stays incremental there.
    let profile = out.ancestors().find(|dir| dir.ends_with("build")).and_then(Path::parent);
    let target = env::var("TARGET")?;
    let build = Build {
        target_dir: profile.unwrap_or(out).join("c-libraries"),
        target: (target != env::var("HOST")?).then_some(target),
        release: env::var("PROFILE")? == "release",
        linker: env::var_os("RUSTC_LINKER").unwrap_or("cc".into()),
        strip: true,
    };
    watch(&build.run(out)?);
    Ok(LIBRARIES.map(|name| out.join(name)).to_vec())
}

fn watch(paths: &[PathBuf]) {
    for path in paths {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}
