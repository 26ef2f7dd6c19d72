//! Which batches may be handed to the kernel without a second thought.

use super::batch::Span;
use super::exit::Exit;
use super::lane::Lane;
use super::neighbour::CROWD;
use super::roads::Roads;
use super::survey::Standing;
use crate::sys::MAX_MESSAGES;

/// How many of the first `batches` may leave in one call, by what is known without asking.
#[inline]
pub(super) fn cleared(roads: &Roads, exit: usize, batches: &[Span]) -> usize {
    let (place, exit) = (exit, &roads.exits[exit]);
    let (mut level, mut room) = (exit.socket.level(), exit.gauge.room());
    let is_clear = |batch: &&Span| {
        let lane = &roads.lanes[batch.lane];
        let clear = lane.exit == place
            && lane.backlog.is_empty()
            && !matches!(lane.way.standing, Standing::Barred { .. })
            && !exit.gauge.holds(batch.unreliable)
            && !needs_neighbour(lane, exit, batch, level)
            && (!batch.unreliable || room > 0 && !needs_splitting(roads, batch));
        level = level.saturating_add(batch.charge());
        room = room.saturating_sub(if batch.unreliable { batch.charge() } else { 0 });
        clear
    };
    batches.iter().take(MAX_MESSAGES).take_while(is_clear).count()
}

/// Whether `batch` may leave only for a neighbour that is known, from a socket at this `level`.
#[inline]
pub(super) fn needs_neighbour(lane: &Lane, exit: &Exit, batch: &Span, level: usize) -> bool {
    let may_do_harm = level >= CROWD && (batch.unreliable || !exit.is_private());
    // What has waited for a neighbour reaches the transmit queue at once, and no drop is reported.
    let may_be_lost = batch.unreliable && lane.vigil.is_new();
    (may_do_harm || may_be_lost || lane.way.standing == Standing::Unrouted)
        && lane.way.next_hop.is_some()
        && !lane.vigil.is_trusted()
}

/// Whether a batch of unreliable packets is too long for the queue, or could be dropped in part.
/// The kernel takes or refuses a lone packet whole.
#[inline]
pub(super) fn needs_splitting(roads: &Roads, batch: &Span) -> bool {
    let lane = &roads.lanes[batch.lane];
    batch.packets > 1
        && (roads.surveyor.may_cut(lane.way.interface)
            || batch.charge() > roads.exits[lane.exit].gauge.allowance())
}
