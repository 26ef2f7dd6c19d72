//! Reads the saved output of `ibv_devinfo -v`.
//!
//! A line counts if it has a name that we know, and a colon. Whatever comes before the name is a
//! margin: spaces, the marks of a quotation, or the host that a parallel shell puts there.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rxe_check::{Limit, Limits};

use crate::explain;

const MAX_BYTES: u64 = 16 << 20;
/// What every version has printed, from the first lines to the last.
const NEEDED: [Limit; 12] = {
    use Limit::*;
    [
        MrSize,
        Qps,
        QpDepth,
        Capabilities,
        Sges,
        CqEntries,
        Mrs,
        PeerReads,
        Reads,
        Atomics,
        SrqDepth,
        ActiveMtu,
    ]
};
/// The names in a list of ODP capabilities, by their bits.
const GENERAL_ODP: [&str; 2] = ["ODP_SUPPORT", "ODP_SUPPORT_IMPLICIT"];
const TRANSPORT_ODP: [&str; 8] = [
    "SUPPORT_SEND",
    "SUPPORT_RECV",
    "SUPPORT_WRITE",
    "SUPPORT_READ",
    "SUPPORT_ATOMIC",
    "SUPPORT_SRQ",
    "SUPPORT_FLUSH",
    "SUPPORT_ATOMIC_WRITE",
];

/// The limits of the device `wanted`, or else the lowest of all in the file.
pub fn read(path: &Path, wanted: Option<&str>) -> Result<Limits, String> {
    let (mut bytes, name) = (Vec::new(), path.display());
    (File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let (limits, mixed) = parse(&text, wanted).map_err(|why| format!("{name}: {why}"))?;
    if let Some(names) = mixed {
        explain(format_args!("taking the lowest limits of {names}; --limits-of NAME chooses one"));
    }
    Ok(limits)
}

/// Also gives the devices' names, if it has taken several that differ.
fn parse(text: &str, wanted: Option<&str>) -> Result<(Limits, Option<String>), String> {
    let mut devices = devices(text)?;
    let names =
        |devices: &[Device]| devices.iter().map(|it| &*it.name).collect::<Vec<_>>().join(", ");
    let all = names(&devices);
    devices.retain(|device| wanted.is_none_or(|wanted| device.name == wanted));
    if let (true, Some(wanted)) = (devices.is_empty(), wanted) {
        return Err(format!("it has no device {wanted}, only {all}"));
    }
    let each: Vec<_> = devices.iter().map(Device::limits).collect::<Result<_, _>>()?;
    let mut lowest = Limits::default();
    for limits in &each {
        Limit::ALL.iter().for_each(|&limit| lowest.lower(limit, limits.get(limit)));
    }
    let differ = each.iter().any(|limits| *limits != lowest);
    Ok((lowest, differ.then(|| names(&devices))))
}

struct Device {
    name: String,
    line: usize,
    /// Each value, and whether it is of a port that is down.
    values: Vec<(Limit, u64, bool)>,
}

impl Device {
    fn limits(&self) -> Result<Limits, String> {
        let (Self { name, line, values }, mut limits) = (self, Limits::default());
        let has = |wanted| values.iter().any(|&(limit, ..)| limit == wanted);
        if let Some(missing) = NEEDED.into_iter().find(|&limit| !has(limit)) {
            let missing = missing.name();
            return Err(format!(
                "line {line}: {name} has no {missing}: save the whole output of `ibv_devinfo -v`"
            ));
        }
        for &(limit, value, is_down) in values {
            if !is_down || !values.iter().any(|&(other, _, is_down)| other == limit && !is_down) {
                limits.lower(limit, value);
            }
        }
        // These are printed only where they are offered.
        let optional = Limit::ALL.iter().filter(|&&it| it.is_set() || it == Limit::DeviceMemory);
        optional.filter(|&&limit| !has(limit)).for_each(|&limit| limits.lower(limit, 0));
        Ok(limits)
    }
}

fn devices(text: &str) -> Result<Vec<Device>, String> {
    let (mut devices, mut is_down) = (Vec::<Device>::new(), false);
    // The names that may follow, if the last value is a list.
    let mut list: &[&str] = &[];
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some(name) = field(&line, "hca_id") {
            devices.push(Device { name: name.into(), line: number, values: Vec::new() });
            (is_down, list) = (false, &[]);
        } else if let Some(state) = field(&line, "state") {
            is_down = !state.contains("PORT_ACTIVE");
        } else if let Some((limit, text)) =
            Limit::ALL.iter().find_map(|&it| Some((it, field(&line, it.name())?)))
        {
            let name = limit.name();
            let device = devices
                .last_mut()
                .ok_or(format!("line {number}: {name} comes before any hca_id"))?;
            list = match limit {
                Limit::Odp => &GENERAL_ODP,
                Limit::RcOdp | Limit::UcOdp | Limit::UdOdp | Limit::XrcOdp => &TRANSPORT_ODP,
                _ => &[],
            };
            let value = if list.is_empty() { value(limit, text) } else { Some(0) };
            let value = value.ok_or(format!("line {number}: {name} cannot be {text:?}"))?;
            device.values.push((limit, value, is_down));
        } else if line.contains("caps") || line.contains("flags_ex") {
            list = &[];
        } else if let Some(more) = list_entry(list, &line)
            && let Some((_, bits, _)) = devices.last_mut().and_then(|it| it.values.last_mut())
        {
            *bits |= more;
        }
    }
    if devices.is_empty() {
        return Err("no line has an hca_id: this is not the output of `ibv_devinfo -v`".into());
    }
    Ok(devices)
}

/// The bits of one line in a list. An `ibv_devinfo` that is older than the driver has no name for some.
fn list_entry(names: &[&str], line: &str) -> Option<u64> {
    match field(line, "Unknown flags").filter(|_| !names.is_empty()) {
        Some(text) => value(Limit::Capabilities, text),
        None => {
            names.iter().position(|&name| line.rsplit(' ').next() == Some(name)).map(|bit| 1 << bit)
        }
    }
}

/// What follows `name` and its colon.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_';
    line.match_indices(':').find_map(|(colon, _)| {
        let key = line[..colon].trim_end();
        let (margin, last) = key.split_at_checked(key.len().checked_sub(name.len())?)?;
        (last.eq_ignore_ascii_case(name) && !margin.ends_with(is_part))
            .then(|| line[colon + 1..].trim())
    })
}

fn value(limit: Limit, text: &str) -> Option<u64> {
    // A name or a size may have its code after it, in brackets.
    let (word, code) =
        text.split_once('(').map_or((text, ""), |(word, code)| (word.trim_end(), code));
    let number = |text: &str| match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        // What overflows the `int` that it is printed as, is negative.
        None => text.parse().ok().or_else(|| Some((text.parse::<i32>().ok()? as u32).into())),
    };
    match limit {
        Limit::Atomics => ["ATOMIC_NONE", "ATOMIC_HCA", "ATOMIC_GLOB"]
            .iter()
            .position(|name| word.to_ascii_uppercase().starts_with(name))
            .map(|level| level as u64),
        Limit::MaxMtu | Limit::ActiveMtu => {
            number(word).filter(|bytes| bytes.is_power_of_two() && (256..=4096).contains(bytes))
        }
        Limit::DeviceMemory => number(word.trim_end_matches("Bytes").trim_end()),
        _ => number(word).filter(|_| code.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../tests/checking/small-adapter.txt");

    fn limits(text: &str) -> Limits {
        parse(text, None).unwrap().0
    }

    #[test]
    fn amounts_flags_lists_and_absent_features_are_read() {
        use Limit::*;
        let values =
            [QpDepth, Sges, MrSize, Atomics, ActiveMtu, Odp, RcOdp, UcOdp, XrcOdp, DeviceMemory];
        assert_eq!(
            values.map(|it| limits(SAMPLE).get(it)),
            [100, 4, 1 << 30, 0, 1024, 1, 0b1001, 0, 0, 0]
        );
    }

    #[test]
    fn the_way_that_it_was_saved_makes_no_difference() {
        for saved in [
            SAMPLE.replace('\n', "\r\n"),
            SAMPLE.replace('\t', "    "),
            SAMPLE.replace('\t', "\u{a0}"),
            SAMPLE.replace('\t', ""),
            SAMPLE.replace('\n', "\n> "),
            SAMPLE.replace('\n', "\nnode7: "),
            format!("me@node7:~$ ibv_devinfo -v\n```\n{SAMPLE}```\nme@node7:~$ "),
        ] {
            assert_eq!(limits(&saved), limits(SAMPLE), "{saved}");
        }
    }

    #[test]
    fn several_devices_give_their_lowest_limits_unless_one_is_named() {
        let other = SAMPLE.replace("small_0", "other").replace("\t100\n", "\t50\n");
        let both = format!("{SAMPLE}{other}");
        assert_eq!(parse(&both, None), Ok((limits(&other), Some("small_0, other".into()))));
        assert_eq!(parse(&both, Some("small_0")), Ok((limits(SAMPLE), None)));
        assert_eq!(parse(&both, Some("x")), Err("it has no device x, only small_0, other".into()));
    }

    #[test]
    fn a_port_that_is_down_counts_only_if_all_are() {
        let down = "port: 2\nstate: PORT_DOWN (1)\nactive_mtu: 256 (1)\n";
        assert_eq!(limits(&format!("{SAMPLE}{down}")), limits(SAMPLE));
        assert_eq!(limits(&SAMPLE.replace("PORT_ACTIVE (4)", "PORT_DOWN (1)")), limits(SAMPLE));
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line() {
        for (text, reason) in [
            (SAMPLE.replace("\t100\n", "\t1 000\n"), "line 8: max_qp_wr cannot be \"1 000\""),
            (SAMPLE[..200].into(), "line 1: small_0 has no max_sge"),
            (SAMPLE.replace("hca_id", "id"), "line 6: max_mr_size comes before any hca_id"),
            ("No IB devices found\n".into(), "no line has an hca_id"),
        ] {
            let error = parse(&text, None).unwrap_err();
            assert!(error.starts_with(reason), "{error}");
        }
    }
}
