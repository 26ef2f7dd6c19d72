//! Receiving on an unreliable datagram queue pair.

use super::context::{Env, Identity};
use super::inbox::Inbox;
use crate::completion::{Completion, Notice, Sender, Status};
use crate::counters::Counter;
use crate::envelope::{Envelope, IpFields};
use crate::failure::Failure;
use crate::link::Route;
use crate::queue::Unfit;
use crate::wire::{Extra, GRH_LEN, Packet};

/// A packet, with what is known of the IP header that it came in.
pub(crate) struct Arrival<'a> {
    pub(crate) packet: Packet<'a>,
    pub(crate) route: &'a Route,
    pub(crate) ipv4_id: u16,
}

/// Puts a datagram in the next receive, after its IP header. Anyone can send one, so one that does
/// not fit is dropped, and costs neither the receive nor the queue pair.
pub(super) fn deliver(
    arrival: &Arrival<'_>,
    inbox: &mut Inbox,
    qp: &Identity,
    env: &mut Env,
) -> Result<(), Failure> {
    let Packet { headers, payload } = &arrival.packet;
    let byte_len = (GRH_LEN + payload.len()) as u32;
    let claimed = match headers.deth.qkey == qp.attributes.qkey {
        true => inbox.claim_whole(byte_len.into()).map_err(|unfit| match unfit {
            Unfit::Empty => {
                qp.observer.starved();
                Counter::NoReceive
            }
            Unfit::TooShort => Counter::Oversized,
        }),
        false => Err(Counter::BadQkey),
    };
    if let Err(reason) = claimed {
        env.counters.count(reason);
        return Ok(());
    }
    inbox
        .fill(0, &network_header(arrival), payload.is_empty(), env)
        .and_then(|()| inbox.fill(GRH_LEN as u32, payload, true, env))
        .map_err(Failure::Refused)?;

    let notice = match headers.opcode.extra() {
        Extra::Immediate => Notice::Immediate(headers.extra),
        _ => Notice::None,
    };
    let sender = Some(Sender { qpn: headers.deth.source, ipv4: arrival.route.source.is_ipv4() });
    let done = inbox.completion(Status::Success, qp, env);
    inbox.finish(Completion { byte_len, notice, sender, ..done }, headers.solicited)?;
    env.counters.count(Counter::ReceivesCompleted);
    Ok(())
}

/// An IPv6 header fills the area; an IPv4 header goes at its end.
fn network_header(arrival: &Arrival<'_>) -> [u8; GRH_LEN] {
    const UDP_LEN: usize = 8;
    let Route { source, destination, traffic_class, hop_limit } = *arrival.route;
    let envelope = Envelope { source, destination, source_port: 0, destination_port: 0 };
    let fields = IpFields { id: arrival.ipv4_id, traffic_class, hop_limit };
    let mut room = [0; Envelope::MAX_HEADERS_LEN];
    let headers = envelope.write_headers(fields, arrival.packet.wire_len(), &mut room);
    let ip = &headers[..headers.len() - UDP_LEN];

    let mut area = [0; GRH_LEN];
    area[GRH_LEN - ip.len()..].copy_from_slice(ip);
    area
}
