//! Has the target's C compiler check our declarations against the installed headers.
//!
//! The checks are static assertions, so a cross-compiled test under an emulator needs only the
//! cross compiler. `RXE_TEST_CC` names another compiler command, or one with other headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

pub struct Type<'a> {
    pub name: &'a str,
    pub size: usize,
    pub fields: &'a [Field],
}

pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
    pub newer: bool,
}

pub struct Constant<'a> {
    pub name: &'a str,
    pub value: i64,
    pub newer: bool,
}

pub fn check_types(header: &str, types: &[Type<'_>]) {
    let mut checks = Checks::new(header);
    for Type { name, size, fields } in types {
        let c_name = |field: &Field| field.name.trim_start_matches("r#");
        let member = |field: &Field| format!("sizeof((({name} *)0)->{})", c_name(field));
        let (known, unknown): (Vec<_>, Vec<_>) =
            fields.iter().partition(|field| !field.newer || checks.knows(&member(field)));
        // Older headers lack fields at the end, or, in `verbs_context`, at the start.
        let Some(start) = known.first().map(|field| field.offset) else { continue };
        if unknown.is_empty() {
            checks.expect(format!("sizeof({name}) == {size}"));
        } else {
            checks.expect(format!("sizeof({name}) <= {}", size - start));
        }
        for field in known {
            let offset = field.offset - start;
            checks.expect(format!("offsetof({name}, {}) == {offset}", c_name(field)));
            checks.expect(format!("{} == {}", member(field), field.size));
        }
    }
    checks.run();
}

pub fn check_constants(header: &str, constants: &[Constant<'_>]) {
    let mut checks = Checks::new(header);
    for Constant { name, value, newer } in constants {
        if !newer || checks.knows(name) {
            checks.expect(format!("{name} == {value}"));
        }
    }
    checks.run();
}

struct Checks {
    includes: String,
    assertions: String,
}

impl Checks {
    fn new(header: &str) -> Self {
        let includes = format!("#include <stddef.h>\n#include <{header}>\n");
        Self { includes, assertions: String::new() }
    }

    fn knows(&self, expression: &str) -> bool {
        self.compile(&format!("long long probe = {expression};")).is_ok()
    }

    fn expect(&mut self, condition: String) {
        writeln!(self.assertions, "_Static_assert({condition}, \"{condition}\");").unwrap();
    }

    fn run(self) {
        if let Err(errors) = self.compile(&self.assertions) {
            panic!(
                "the C headers (libibverbs-dev, librdmacm-dev) are missing or disagree:\n{errors}"
            );
        }
    }

    fn compile(&self, source: &str) -> Result<(), String> {
        let command = compiler();
        let mut words = command.split_whitespace();
        let mut child = Command::new(words.next().expect("RXE_TEST_CC is empty"))
            .args(words)
            .args(["-fsyntax-only", "-x", "c", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run the C compiler `{command}`: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        write!(stdin, "{}{source}", self.includes).unwrap();
        drop(stdin);
        let output = child.wait_with_output().unwrap();
        match output.status.success() {
            true => Ok(()),
            false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        }
    }
}

/// Debian and its kin name each architecture's compiler in the same way, native or cross.
fn compiler() -> String {
    if let Ok(command) = std::env::var("RXE_TEST_CC") {
        return command;
    }
    let prefixed = match std::env::consts::ARCH {
        "arm" => "arm-linux-gnueabihf-gcc".to_owned(),
        architecture => format!("{architecture}-linux-gnu-gcc"),
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let installed = std::env::split_paths(&path).any(|dir| dir.join(&prefixed).exists());
    if installed { prefixed } else { "cc".to_owned() }
}

#[test]
#[should_panic(expected = "offsetof(struct ibv_sge, lkey) == 8")]
fn a_misplaced_field_is_caught() {
    let field = |name, offset, size| Field { name, offset, size, newer: false };
    let fields = [field("addr", 0, 8), field("lkey", 8, 4)];
    check_types(
        "infiniband/verbs.h",
        &[Type { name: "struct ibv_sge", size: 16, fields: &fields }],
    );
}
