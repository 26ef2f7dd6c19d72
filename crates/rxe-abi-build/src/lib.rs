//! Builds the shared libraries that `rxe run` gives to stock programs.
//!
//! Programs need symbol versions, which Cargo cannot give a `cdylib` portably. So `rxe-abi` is a
//! static library, and this crate does the final link. One library, `libibverbs.so.1`, holds both
//! the verbs and the connection manager, so that a process has one engine. The other names are
//! libraries without code that depend on it.

mod exports;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use exports::Exports;

const MAIN: &str = "libibverbs.so.1";
/// Real libraries, not symbolic links: once preloaded, they answer `dlopen` by these names.
const ALIASES: [&str; 3] = ["librdmacm.so.1", "libibverbs.so", "librdmacm.so"];
/// What `rxe-preload` is installed as.
const PRELOAD: &str = "librxe_sysfs.so";

/// The files that a build makes, in the order in which to preload them.
pub const LIBRARIES: [&str; 5] = [MAIN, ALIASES[0], ALIASES[1], ALIASES[2], PRELOAD];

/// How to build the libraries.
pub struct Build {
    /// Cargo's target directory. A build script cannot use the one that its own Cargo has locked.
    pub target_dir: PathBuf,
    /// The target triple, when it is not the host's.
    pub target: Option<String>,
    /// Whether to use the release profile.
    pub release: bool,
    /// The C compiler that links for the target.
    pub linker: OsString,
    /// Whether to leave out debugging information.
    pub strip: bool,
}

impl Build {
    /// Writes [`LIBRARIES`] to `out`, and returns the files that they were made from.
    pub fn run(&self, out: &Path) -> io::Result<Vec<PathBuf>> {
        let artifacts = self.compile()?;
        let list = workspace().join("crates/rxe-abi/exports");
        let exports = Exports::parse(&fs::read_to_string(&list)?);
        fs::create_dir_all(out)?;
        self.link_main(&exports, &artifacts, out)?;
        self.link_aliases(&exports, &artifacts, out)?;
        fs::copy(artifacts.join("librxe_preload.so"), out.join(PRELOAD))?;

        let mut sources =
            vec![list, workspace().join("Cargo.lock"), workspace().join("Cargo.toml")];
        for dep_info in ["librxe_abi.d", "librxe_preload.d"] {
            sources.extend(prerequisites(&fs::read_to_string(artifacts.join(dep_info))?));
        }
        Ok(sources)
    }

    /// Runs Cargo, and returns the directory of its artifacts.
    fn compile(&self) -> io::Result<PathBuf> {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(workspace()).env_remove("RUSTC_WORKSPACE_WRAPPER");
        cargo.args(["build", "--locked", "-p", "rxe-abi", "-p", "rxe-preload"]);
        cargo.arg("--target-dir").arg(&self.target_dir);
        let mut artifacts = self.target_dir.clone();
        if let Some(target) = &self.target {
            let variable =
                format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
            cargo.args(["--target", target]).env(variable, &self.linker);
            artifacts.push(target);
        }
        if self.release {
            // That makes a round trip on one host a tenth quicker.
            cargo.arg("--release").env("CARGO_PROFILE_RELEASE_LTO", "fat");
            cargo.env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1");
        }
        succeed(&mut cargo)?;
        Ok(artifacts.join(if self.release { "release" } else { "debug" }))
    }

    fn link_main(&self, exports: &Exports, artifacts: &Path, out: &Path) -> io::Result<()> {
        let refusals = artifacts.join("refusals.c");
        fs::write(&refusals, exports.refusals())?;
        let mut cc = self.link(MAIN, &exports.version_script(), artifacts, out)?;
        cc.args(["-O2", "-fPIC"]).arg(refusals);
        cc.args(exports.linker_arguments()).arg("-Wl,-u,rxe_on_load,-u,rxe_on_unload");
        cc.arg(artifacts.join("librxe_abi.a"));
        // `nodelete` because the engine's threads outlive any `dlclose`.
        cc.arg("-Wl,--gc-sections,-Bsymbolic-functions,-z,defs,-z,now,-z,relro,-z,nodelete");
        if self.strip {
            cc.arg("-Wl,--strip-debug");
        }
        succeed(cc.args(["-lgcc_s", "-lpthread", "-ldl", "-lm"]))
    }

    fn link_aliases(&self, exports: &Exports, artifacts: &Path, out: &Path) -> io::Result<()> {
        // zig links nothing unless it has some source or object.
        let empty = artifacts.join("empty.c");
        fs::write(&empty, "")?;
        ALIASES.iter().try_for_each(|alias| {
            let mut cc = self.link(alias, &exports.empty_nodes(), artifacts, out)?;
            // The start files mark the floating-point ABI, without which armhf loads no library.
            cc.args(["-nodefaultlibs", "-Wl,-rpath,$ORIGIN,-z,noexecstack,--no-as-needed"]);
            succeed(cc.arg(&empty).arg(out.join(MAIN)))
        })
    }

    fn link(
        &self,
        name: &str,
        versions: &str,
        artifacts: &Path,
        out: &Path,
    ) -> io::Result<Command> {
        let script = artifacts.join(format!("{name}.map"));
        fs::write(&script, versions)?;
        let mut cc = Command::new(&self.linker);
        cc.args(["-shared", &format!("-Wl,-soname,{name}"), "-o"]).arg(out.join(name));
        cc.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(script);
        Ok(cc)
    }
}

/// The root of the source tree.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("crates/ is in the workspace")
}

fn succeed(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(io::Error::other(format!("{program} failed: {status}"))),
        Err(error) => Err(io::Error::other(format!("cannot run {program}: {error}"))),
    }
}

/// The inputs in one of Cargo's dep-info files: a make rule, with spaces escaped.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.replace("\\ ", "\0");
    rule.split_whitespace().skip(1).map(|path| path.replace('\0', " ").into()).collect()
}

#[test]
fn source_paths_may_contain_spaces() {
    let sources = prerequisites("/a\\ b/lib.a: /a\\ b/one.rs /two.rs\n");
    assert_eq!(sources, [Path::new("/a b/one.rs"), Path::new("/two.rs")]);
}
