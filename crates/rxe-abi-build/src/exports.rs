//! Turns `rxe-abi`'s list of exports into linker input.

use std::ops::RangeInclusive;

/// The provider interface versions that vendor libraries may have been built for.
const PRIVATE_VERSIONS: RangeInclusive<u32> = 25..=80;
const UNVERSIONED: &str = "unversioned";
/// Rust's own symbols. `local: *` would hide the unversioned exports too.
const HIDDEN: &str = "_ZN*; _R*; rust_*; __rust*; __rdl_*; anon.*; rxe_*;";

pub struct Exports {
    nodes: Vec<String>,
    symbols: Vec<Symbol>,
}

struct Symbol {
    name: String,
    node: String,
    /// How it fails, if it is a call that rxe does not offer.
    failure: Option<String>,
}

impl Exports {
    pub fn parse(list: &str) -> Self {
        let mut exports = Self { nodes: Vec::new(), symbols: Vec::new() };
        let mut node = UNVERSIONED;
        for line in list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(heading) = line.strip_prefix('[') {
                node = heading.trim_end_matches(']');
                exports.nodes.extend((node != UNVERSIONED).then(|| node.to_owned()));
            } else if let Some((name, failure)) = line.split_once(" = ") {
                exports.add(name, node, Some(failure));
            } else {
                exports.add(line, node, None);
            }
        }
        for version in PRIVATE_VERSIONS {
            exports.nodes.push(format!("IBVERBS_PRIVATE_{version}"));
            exports.add(&format!("verbs_register_driver_{version}"), UNVERSIONED, Some("void"));
        }
        exports
    }

    fn add(&mut self, name: &str, node: &str, failure: Option<&str>) {
        let failure = failure.map(str::to_owned);
        self.symbols.push(Symbol { name: name.to_owned(), node: node.to_owned(), failure });
    }

    pub fn version_script(&self) -> String {
        let mut script = String::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let members = self.symbols.iter().filter(|symbol| symbol.node == *node);
            let mut body: String = members.map(|symbol| format!("{};\n", symbol.name)).collect();
            if index == 0 {
                body = format!("global: {body} local: {HIDDEN}");
            }
            script += &format!("{node} {{ {body} }};\n");
        }
        script
    }

    /// The loader looks for a version in the library that a program names, but for a symbol in all.
    pub fn empty_nodes(&self) -> String {
        self.nodes.iter().map(|node| format!("{node} {{ }};\n")).collect()
    }

    /// Pulls each export that is offered out of the archive.
    pub fn linker_arguments(&self) -> impl Iterator<Item = String> {
        let offered = self.symbols.iter().filter(|symbol| symbol.failure.is_none());
        offered.map(|symbol| format!("-Wl,-u,{}", symbol.name))
    }

    /// C source for the calls that are not offered, because zig's linker cannot define aliases.
    /// A `long` is the whole register, whatever part of it the caller reads.
    pub fn refusals(&self) -> String {
        let define = |Symbol { name, failure, .. }: &Symbol| {
            let target = format!("rxe_not_offered_{}", failure.as_ref()?);
            Some(format!("long {target}(void);\nlong {name}(void) {{ return {target}(); }}\n"))
        };
        self.symbols.iter().filter_map(define).collect()
    }
}
