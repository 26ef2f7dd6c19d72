//! The classic BPF programs that sort packets by destination QPN.

use std::net::Ipv4Addr;

use libc::{BPF_A, sock_filter};
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_RSH, BPF_W};
use rxe_core::{Qpn, Slot};

const UDP_HEADER_LEN: u32 = 8;

/// Picks the member of the group. Packets for a slot beyond `last`, and those too short to name
/// one, go to the control socket to be counted. Offset 0 is the BTH.
///
/// Multicast is copied to each member that has joined, without this program. But when just one
/// has, newer kernels find it early for IPv4 and then ask the program after all. So the program
/// knows a member of each of `groups`.
pub(super) fn steer(last: Slot, groups: &[(Ipv4Addr, Slot)]) -> Vec<sock_filter> {
    const IPV4_DESTINATION: u32 = (libc::SKF_NET_OFF + 16) as u32;
    let mut program = load_slot(0);
    program.extend([
        jump(BPF_JGT, last, 1, 0),
        step(BPF_RET | BPF_A, 0),
        jump(BPF_JEQ, Slot::MULTICAST, 1, 0),
        step(BPF_RET, Slot::CONTROL.0.into()),
        step(BPF_LD | BPF_W | BPF_ABS, IPV4_DESTINATION),
    ]);
    for (group, slot) in groups {
        let is_group = sock_filter { jf: 1, ..step(BPF_JMP | BPF_JEQ, group.to_bits()) };
        program.extend([is_group, step(BPF_RET, slot.0.into())]);
    }
    program.push(step(BPF_RET, Slot::CONTROL.0.into()));
    program
}

/// Lets through only what is meant for `slot`. Offset 0 is the UDP header.
pub(super) fn filter(slot: Slot) -> Vec<sock_filter> {
    let mut program = load_slot(UDP_HEADER_LEN);
    program.extend([
        jump(BPF_JEQ, slot, 1, 0),
        jump(BPF_JEQ, Slot::MULTICAST, 0, 1),
        step(BPF_RET, u32::MAX),
        step(BPF_RET, 0),
    ]);
    program
}

fn load_slot(bth: u32) -> Vec<sock_filter> {
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, bth + 4),
        step(BPF_ALU | BPF_AND, Qpn::MULTICAST.get()),
        step(BPF_ALU | BPF_RSH, Qpn::INDEX_BITS),
    ]
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(test: u32, slot: Slot, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { jt: skip_if_true, jf: skip_if_false, ..step(BPF_JMP | test, slot.0.into()) }
}
