use clap::Parser;

use super::*;

const SAMPLE: &str = r#"# Café
netdev = ["eth0", "lab=eth1"]
group = 44
socket-buffer = "8 MiB"
metrics = 9100
log-format = "json"
"#;

fn parse(text: impl AsRef<[u8]>) -> Options {
    file::parse(text.as_ref()).unwrap()
}

fn flags(line: &str) -> Options {
    crate::Cli::parse_from(line.split(' ')).options
}

#[test]
fn a_file_says_what_the_same_flags_say() {
    let line = "rxe-daemon --netdev eth0 --netdev lab=eth1 --group 44 --socket-buffer 8388608 \
                --metrics 127.0.0.1:9100 --log-format json";
    assert_eq!(parse(SAMPLE), flags(line));
}

#[test]
fn flags_override_the_file_and_the_rest_of_it_stands() {
    let config = Config::merge(flags("rxe-daemon --netdev lo --metrics off"), parse(SAMPLE));
    assert_eq!(config.plane.devices, [DeviceSettings { name: None, netdev: "lo".into() }]);
    assert_eq!((config.metrics, config.plane.socket_buffer), (None, 8 << 20));
}

#[test]
fn metrics_are_off_unless_asked_for_and_then_on_loopback() {
    let metrics = |line| Config::merge(flags(line), Options::default()).metrics;
    assert_eq!(metrics("rxe-daemon"), None);
    assert_eq!(metrics("rxe-daemon --metrics"), "127.0.0.1:9791".parse().ok());
}

#[test]
fn ordinary_ways_of_saving_the_file_give_the_same_result() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let savings: [Vec<u8>; 8] = [
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.chars().map(|latin1| latin1 as u8).collect(),
        SAMPLE.replace('\n', " \t\n\n").trim_end().into(),
        SAMPLE.replace(" = ", "\u{a0}=\u{a0}").into(),
        SAMPLE.replace("socket-buffer", "socket_buffer").into(),
    ];
    for saved in savings {
        assert_eq!(parse(saved), parse(SAMPLE));
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_a_suggestion() {
    for (text, expected) in [
        ("\r\nnetdevs = []", r#"line 2: unknown key "netdevs": did you mean "netdev"?"#),
        ("[daemon]", r#"line 1: unknown key "daemon": expected one of netdev, group"#),
        ("log-level = 'warning'", r#"line 1: bad log-level "warning": did you mean "warn"?"#),
        ("netdev = [\n'a',\n'b c']", r#"line 3: bad netdev "b c": expected the name of one"#),
        ("socket-buffer = 4", "bad socket-buffer \"4\": expected a whole number of bytes, KiB"),
        ("metrics = 1.5", "line 1: metrics takes a string or a whole number, not this float"),
        ("log-level = 'info'\nlog_level = 'warn'", "line 2: log-level is set twice"),
        ("\n\nnetdev = eth0", "line 3: string values must be quoted"),
        ("group = \"\\u001b\"", r#"bad group "\u{1b}": there is no such group"#),
    ] {
        let message = file::parse(text.as_bytes()).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_printed_settings_read_back_as_the_same() {
    let config = Config::merge(Options::default(), parse(SAMPLE));
    assert_eq!(Config::merge(Options::default(), parse(config.to_string())), config);
}

#[test]
fn the_packaged_file_opens_no_port() {
    let packaged = parse(include_str!("../../../../packaging/daemon.toml"));
    assert_eq!(packaged, Options::default());
}
