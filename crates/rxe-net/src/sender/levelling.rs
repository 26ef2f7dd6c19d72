//! Saves short packets their own trips through the kernel's network stack, each of which costs far
//! more than to copy a packet and seal it again. Only another rxe takes the [filler](fill) for that.

use rxe_core::wire::{ACK_LEN, Opcode, Operation, carry, fill, is_elastic};

use super::batch::{MAX_LEN, Span, gather};
use super::lane::Lane;
use super::lanes::Lanes;

/// Every path carries a packet of this length.
const LONGEST_CARRIER: usize = 256;
/// The most filler that is sent for each batch that it saves, and the most bytes that are copied.
const FILLER_FOR_EACH: usize = 256;
const COPIED_FOR_EACH: usize = 2 << 10;

/// Rewrites `batches` as fewer or simpler ones, with the help of the `arena` beyond them. Each flow
/// keeps its order.
#[inline]
pub(super) fn level(batches: &mut Vec<Span>, arena: &mut [u8], lanes: &mut Lanes) {
    match &mut batches[..] {
        [pair @ Span { packets: 2, .. }] if pair.range().len() <= LONGEST_CARRIER => {
            merge(pair, arena, &mut lanes[pair.lane]);
        }
        [_, _, _, ..] => level_crowd(batches, arena, lanes),
        _ => {}
    }
}

/// Makes a reply and its ACK one packet, which needs no segmentation.
#[inline]
fn merge(pair: &mut Span, arena: &mut [u8], lane: &mut Lane) {
    let both = &mut arena[pair.range()];
    let (first, second) = both.split_at(pair.segment_len);
    let is_ack = second.len() == ACK_LEN && Opcode(second[0]).operation() == Operation::Ack;
    if is_ack && is_elastic(first) && is_elastic(second) {
        carry(both);
        lane.sealer.icrc(both.len()).seal(0, both);
        (pair.packets, pair.segment_len) = (1, both.len());
    }
}

/// Makes one batch of packets that differ in length, as an event loop's replies do.
#[inline(never)]
fn level_crowd(batches: &mut Vec<Span>, arena: &mut [u8], lanes: &mut Lanes) {
    let used = batches.last().map_or(0, |last| last.end);
    let (packets, spare) = arena.split_at_mut(used);
    gather(batches, |batch| batch.lane);
    let (mut next, mut kept, mut taken) = (0, 0, 0);
    while let Some(&first) = batches.get(next) {
        let (lane, room) = (&mut lanes[first.lane], &mut spare[taken..]);
        let (count, width) = group(&batches[next..], packets, lane.max_segments, room.len());
        if count > 1 {
            let count = write(&batches[next..][..count], packets, width, lane, room);
            let (start, len) = (used + taken, width * usize::from(count));
            batches[kept] =
                Span { start, end: start + len, segment_len: width, packets: count, ..first };
            taken += len;
        } else {
            batches[kept] = first;
        }
        (next, kept) = (next + count.max(1), kept + 1);
    }
    batches.truncate(kept);
}

/// How many of the first `batches` are worth joining, and the length of their longest packet.
fn group(batches: &[Span], arena: &[u8], max_packets: u16, room: usize) -> (usize, usize) {
    let (mut width, mut packets, mut bytes, mut best) = (0, 0, 0, (0, 0));
    for (saved, batch) in batches.iter().enumerate() {
        width = width.max(batch.segment_len);
        (packets, bytes) = (packets + batch.packets, bytes + batch.range().len());
        let len = width * usize::from(packets);
        let joins = batch.lane == batches[0].lane
            && batch.range().len() <= COPIED_FOR_EACH
            && packets <= max_packets
            && len <= room.min(MAX_LEN)
            && batch.each(arena).all(is_elastic);
        if !joins {
            break;
        }
        if len - bytes <= saved * FILLER_FOR_EACH {
            best = (saved + 1, width);
        }
    }
    best
}

/// Writes the packets of `batches` to `out`, each `width` long, and returns how many they are.
fn write(batches: &[Span], arena: &[u8], width: usize, lane: &mut Lane, out: &mut [u8]) -> u16 {
    let (icrc, mut position) = (lane.sealer.icrc(width), 0);
    let packets = batches.iter().flat_map(|batch| batch.each(arena));
    for (packet, out) in packets.zip(out.chunks_exact_mut(width)) {
        fill(packet, out);
        icrc.seal(position, out);
        position += 1;
    }
    position
}
