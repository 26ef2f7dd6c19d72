use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;
use std::thread;

use rxe_core::Qpn;
use rxe_core::counters::{Counter, Counters};

use super::*;
use crate::{Client, DeviceInfo, Error, Notice};

const PATIENCE: Duration = Duration::from_secs(30);

fn embedded() -> (Client, DeviceInfo) {
    let client = Client::embedded(None, drop).unwrap();
    let device = client.devices().unwrap().remove(0);
    (client, device)
}

fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Refusal {
    match outcome {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("{other:?}"),
    }
}

#[test]
fn embedded_planes_each_offer_loopback_on_a_port_of_their_own() {
    let ((_a, first), (_b, second)) = (embedded(), embedded());
    assert_eq!((first.name.as_str(), first.loopback, first.up), ("rxe0", true, true));
    assert_eq!(first.gids[1], Some(IpAddr::from([127, 0, 0, 1]).into()));
    assert_ne!(first.udp_port, second.udp_port);
}

#[test]
fn a_lent_socket_receives_the_packets_for_its_slot() {
    let (client, device) = embedded();
    let leases = [(); 3].map(|()| client.open_shard(device.id).unwrap());
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    for lease in leases {
        let packet = u64::from(Qpn::from_parts(lease.slot, 9).get()).to_be_bytes();
        sender.send_to(&packet, ("127.0.0.1", device.udp_port)).unwrap();
        let (socket, mut received) = (UdpSocket::from(lease.socket), [0; 8]);
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.recv(&mut received).unwrap();
        assert_eq!(received, packet);
    }
}

#[test]
fn the_counters_of_a_closed_shard_stay_in_its_devices_totals() {
    let (client, device) = embedded();
    let mut counters = Counters::default();
    counters.add(Counter::Resends, 3);
    let leases = [(); 2].map(|()| client.open_shard(device.id).unwrap());
    leases.iter().for_each(|lease| lease.stats.publish(&counters));
    client.close_shard(device.id, leases[0].slot);
    let device = client.status().unwrap().devices.remove(0);
    assert_eq!((device.shards, device.counters.get(Counter::Resends)), (1, 6));
}

#[test]
fn many_threads_each_get_their_own_replies() {
    let (client, device) = embedded();
    let open = || (0..8).map(|_| client.open_shard(device.id).unwrap().slot).collect::<Vec<_>>();
    let mut slots =
        thread::scope(|s| [(); 8].map(|()| s.spawn(open)).map(|t| t.join().unwrap()).concat());
    slots.sort();
    slots.dedup();
    assert_eq!(slots.len(), 64);
}

#[test]
fn a_group_must_be_left_as_often_as_it_was_joined() {
    let (client, device) = embedded();
    let slot = client.open_shard(device.id).unwrap().slot;
    let group = IpAddr::from([239, 1, 2, 3]).into();
    (0..2).for_each(|_| client.join(device.id, slot, group).unwrap());
    (0..2).for_each(|_| client.leave(device.id, slot, group).unwrap());
    assert_eq!(refusal(client.leave(device.id, slot, group)), Refusal::BadGroup);
    let unicast = IpAddr::from([10, 0, 0, 1]).into();
    assert_eq!(refusal(client.join(device.id, slot, unicast)), Refusal::BadGroup);
}

#[test]
fn a_removed_device_is_announced_and_its_id_stops_working() {
    let (sender, notices) = std::sync::mpsc::channel();
    let client = Client::embedded(None, move |notice| drop(sender.send(notice))).unwrap();
    let device = client.devices().unwrap().remove(0);
    client.remove_device("rxe0").unwrap();
    assert_ne!(client.ensure_device(None).unwrap().id, device.id);
    assert_eq!(refusal(client.open_shard(device.id)), Refusal::UnknownDevice);
    drop(client);
    let notices: Vec<_> = notices.iter().collect();
    assert!(notices.contains(&Notice::DeviceRemoved(device.id)));
    assert!(!notices.contains(&Notice::DaemonGone));
}

#[test]
fn the_callback_may_drop_the_last_reference_to_its_client() {
    let (give, take) = std::sync::mpsc::channel::<Arc<Client>>();
    let (done, finished) = std::sync::mpsc::channel();
    let on_notice = move |notice| {
        if let Notice::DeviceRemoved(_) = notice {
            drop(take.recv());
            done.send(()).unwrap();
        }
    };
    let client = Arc::new(Client::embedded(None, on_notice).unwrap());
    client.tell(Request::RemoveDevice { name: "rxe0".into() }).unwrap();
    give.send(client).unwrap();
    finished.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn an_unknown_interface_is_refused_with_the_known_ones() {
    let error = Client::embedded(Some("no\x1bsuch"), drop).unwrap_err().to_string();
    assert!(error.contains(r"no network interface 'no\u{1b}such': choose one of lo"), "{error}");
}
