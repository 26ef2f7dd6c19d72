//! Reads the configuration file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rxe_control::Escaped;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Options, values};

const MAX_LEN: u64 = 1 << 20;

type Setter = fn(&mut Options, &str) -> Result<(), String>;

const KEYS: [(&str, Setter); 8] = [
    ("netdev", |o, text| text.parse().map(|value| o.netdev.push(value))),
    ("group", |o, text| values::group(text).map(|value| o.group = Some(value))),
    ("socket", |o, text| values::socket(text).map(|value| o.socket = Some(value))),
    ("socket-buffer", |o, text| values::size(text).map(|value| o.socket_buffer = Some(value))),
    ("metrics", |o, text| values::metrics(text).map(|value| o.metrics = Some(value))),
    ("sysfs", |o, text| values::directory(text).map(|value| o.sysfs = Some(value))),
    ("log-level", |o, text| values::log_level(text).map(|value| o.log_level = Some(value))),
    ("log-format", |o, text| values::log_format(text).map(|value| o.log_format = Some(value))),
];

/// What is wrong, and at which byte.
type Mistake = (usize, String);

pub(super) fn read(path: &Path) -> Result<Options, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_LEN + 1).read_to_end(&mut bytes));
    match read {
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        Ok(len) if len as u64 > MAX_LEN => {
            Err(format!("{} is over 1 MiB, too long for a configuration file", path.display()))
        }
        Ok(_) => parse(&bytes).map_err(|mistake| format!("{}: {mistake}", path.display())),
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Options, String> {
    let text = decode(bytes);
    // Text pasted from a web page has no-break spaces.
    let options = interpret(&text)
        .or_else(|mistake| interpret(&text.replace('\u{a0}', " ")).map_err(|_| mistake));
    options.map_err(|(offset, problem)| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("line {line}: {problem}")
    })
}

/// Undoes the ways in which editors save text. Bytes of a legacy encoding do no harm in a comment,
/// and are refused in a value.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn interpret(text: &str) -> Result<Options, Mistake> {
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        (offset, format!("{} (a line looks like: netdev = \"eth0\")", error.message()))
    })?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);

    let (mut options, mut seen) = (Options::default(), [false; KEYS.len()]);
    for (key, value) in entries {
        let (offset, written) = (key.span().start, Escaped(key.get_ref()));
        let index = values::choose(&key.get_ref().replace('_', "-"), &KEYS.map(|(name, _)| name))
            .map_err(|hint| (offset, format!("unknown key \"{written}\": {hint}")))?;
        let (name, set) = KEYS[index];
        if std::mem::replace(&mut seen[index], true) {
            return Err((offset, format!("{name} is set twice")));
        }
        let items = match value.get_ref() {
            DeValue::Array(items) if name == "netdev" => &items[..],
            _ => std::slice::from_ref(value),
        };
        for item in items {
            let word = scalar(item).map_err(|why| (item.span().start, format!("{name} {why}")))?;
            set(&mut options, word.trim()).map_err(|hint| {
                (item.span().start, format!("bad {name} \"{}\": {hint}", Escaped(&word)))
            })?;
        }
    }
    Ok(options)
}

/// A value as it would be written after a flag.
fn scalar(value: &Spanned<DeValue<'_>>) -> Result<String, String> {
    match value.get_ref() {
        DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err("is not valid text: save the file as UTF-8".into())
        }
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "is too large".into()),
        other => Err(format!("takes a string or a whole number, not this {}", other.type_str())),
    }
}
