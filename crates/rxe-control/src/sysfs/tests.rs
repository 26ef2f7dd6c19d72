use std::net::IpAddr;
use std::{env, fs, process};

use rxe_core::counters::{Counter, Counters};

use super::*;
use crate::status::{DeviceStatus, Totals};
use crate::{DeviceId, DeviceInfo};

const PORT: &str = "sys/class/infiniband/rxe0/ports/1";

struct Scratch(Directory);

impl Scratch {
    fn new(name: &str) -> Self {
        Self(Directory { root: env::temp_dir().join(format!("rxe-{name}-{}", process::id())) })
    }

    fn show(&self, devices: Option<Vec<DeviceStatus>>) {
        assert!(self.0.update(Duration::ZERO, || devices).unwrap());
    }

    fn port(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.0.root.join(PORT).join(file)).ok()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0.root);
    }
}

fn having_sent(bytes: u64) -> Option<Vec<DeviceStatus>> {
    let info = DeviceInfo {
        id: DeviceId(0),
        name: "rxe0".into(),
        netdev: "eth0".into(),
        ifindex: 2,
        mac: [2, 0, 0, 0, 0, 1],
        link_mtu: 1500,
        up: true,
        loopback: false,
        gids: vec![None, Some(IpAddr::from([192, 0, 2, 1]).into())],
        udp_port: 4791,
        socket_buffer: 0,
    };
    let (mut sent, mut counters) = (Counters::default(), Totals::default());
    sent.add(Counter::BytesSent, bytes);
    counters.add(sent.values());
    Some(vec![DeviceStatus { info, shards: 0, counters }])
}

#[test]
fn files_follow_their_device_and_stay_when_the_daemon_does_not_answer() {
    let view = Scratch::new("follows");
    view.show(having_sent(4000));
    assert_eq!(view.port("gids/1").unwrap(), "0000:0000:0000:0000:0000:ffff:c000:0201\n");
    assert_eq!(view.port("gid_attrs/types/0"), None);
    view.show(having_sent(8));
    view.show(None);
    assert_eq!(view.port("counters/port_xmit_data").unwrap(), "2\n");
    view.show(Some(Vec::new()));
    assert_eq!(fs::read_dir(view.0.root.join("sys/class/infiniband")).unwrap().count(), 0);
}

#[test]
fn a_damaged_view_is_written_afresh() {
    let view = Scratch::new("damaged");
    view.show(having_sent(0));
    fs::remove_dir_all(view.0.root.join(PORT)).unwrap();
    view.show(having_sent(0));
    assert_eq!(view.port("state").unwrap(), "4: ACTIVE\n");
    let state = view.0.root.join(PORT).join("state");
    fs::remove_file(&state).and_then(|()| fs::write(state, "4: BROKEN\n")).unwrap();
    view.show(having_sent(0));
    assert_eq!(view.port("state").unwrap(), "4: ACTIVE\n");
}

#[test]
fn a_writer_gives_way_to_one_that_is_under_way() {
    let view = Scratch::new("busy");
    let outer = view.0.update(Duration::ZERO, || {
        assert!(!view.0.update(Duration::ZERO, || unreachable!()).unwrap());
        having_sent(0)
    });
    assert!(outer.unwrap());
}

#[test]
fn no_two_counters_have_one_name() {
    let mut names: Vec<_> = hardware_counters(&Totals::default()).map(|(name, _)| name).collect();
    names.sort_unstable();
    names.dedup();
    assert_eq!(names.len(), Counter::ALL.len());
}
