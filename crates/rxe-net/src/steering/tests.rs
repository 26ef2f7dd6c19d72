use std::net::UdpSocket;
use std::time::Duration;

use rxe_core::Qpn;

use super::*;

const LOOPBACK: u32 = 1;

fn group(slots: u16) -> Group {
    let mut group = Group::bind(LOOPBACK, 0, 1 << 16).unwrap();
    for slot in 1..=slots {
        assert_eq!(group.grow().unwrap(), Some(Slot(slot)));
    }
    group
}

fn send(group: &Group, slot: u16, index: u16) {
    let mut packet = [0xff; 16];
    packet[5..8].copy_from_slice(&Qpn::from_parts(Slot(slot), index).get().to_be_bytes()[1..]);
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.send_to(&packet, ("127.0.0.1", group.port())).unwrap();
}

fn next(group: &Group, slot: u16) -> (u16, u16) {
    let socket = UdpSocket::from(group.socket(Slot(slot)).try_clone_to_owned().unwrap());
    socket.set_nonblocking(false).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let mut packet = [0; 8];
    socket.recv(&mut packet).unwrap();
    let qpn = Qpn::new(u64::from_be_bytes(packet) as u32);
    (qpn.slot().0, qpn.index())
}

#[test]
fn each_packet_reaches_the_slot_that_its_qpn_names() {
    let group = group(5);
    for slot in [3, 0, 5, 1, 4, 2] {
        send(&group, slot, 7);
    }
    for slot in 0..=5 {
        assert_eq!(next(&group, slot), (slot, 7));
    }
}

#[test]
fn packets_for_slots_that_are_not_open_go_to_the_control_socket() {
    let group = group(3);
    for slot in 4..20 {
        send(&group, slot, 1);
        assert_eq!(next(&group, 0), (slot, 1));
    }
}

#[test]
fn a_reused_slot_starts_empty() {
    let group = group(1);
    group.park(Slot(1));
    send(&group, 1, 1);
    group.wake(Slot(1)).unwrap();
    send(&group, 1, 2);
    assert_eq!(next(&group, 1), (1, 2));
}

#[test]
fn a_holder_can_change_neither_its_filter_nor_the_steering() {
    let group = group(1);
    for option in [libc::SO_ATTACH_FILTER, libc::SO_ATTACH_REUSEPORT_CBPF] {
        let refusal = attach_program(group.member(Slot(1)), option, &program::filter(Slot(2)));
        assert_eq!(refusal.unwrap_err().raw_os_error(), Some(libc::EPERM));
    }
}

#[test]
fn one_leftover_member_keeps_the_port_taken_and_its_holder_is_named() {
    let group = group(1);
    let (port, _leftover) = (group.port(), group.socket(Slot(1)).try_clone_to_owned().unwrap());
    drop(group);
    assert_eq!(Group::bind(LOOPBACK, port, 0).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    let is_us = |h: &Holder| matches!(h, Holder::Process { pid, .. } if *pid == std::process::id());
    assert!(port_holders(port).iter().any(is_us));
}

#[test]
fn a_slot_is_renewed_only_if_nobody_has_its_socket_and_no_other_slot_ever_moves() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let last = Slot::MULTICAST.0 - 1;
    let mut group = group(last);
    let renew_and_check = |group: &mut Group, slot| {
        assert!(group.renew(Slot(slot)).unwrap());
        for slot in [0, slot, last] {
            send(group, slot, 9);
            assert_eq!(next(group, slot), (slot, 9));
        }
    };
    renew_and_check(&mut group, 5);

    let kept = group.socket(Slot(6)).try_clone_to_owned().unwrap();
    assert!(!group.renew(Slot(6)).unwrap() && group.is_kept(Slot(6)));
    renew_and_check(&mut group, 7);
    drop(kept);
    assert!(!group.is_kept(Slot(6)));
    renew_and_check(&mut group, 8);
}
