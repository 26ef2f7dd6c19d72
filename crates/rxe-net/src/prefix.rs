//! The first packets of a run, as a run of their own.

use rxe_core::icrc::Icrc;
use rxe_core::link::Run;

pub(crate) struct Prefix<'a, R> {
    run: &'a mut R,
    /// How many of the run's packets are not part of it.
    beyond: usize,
}

impl<'a, R: Run> Prefix<'a, R> {
    pub(crate) fn new(run: &'a mut R, packets: usize) -> Self {
        Self { beyond: run.packets() - packets, run }
    }
}

impl<R: Run> Run for Prefix<'_, R> {
    #[inline]
    fn packets(&self) -> usize {
        self.run.packets() - self.beyond
    }

    #[inline]
    fn packet_len(&self) -> usize {
        self.run.packet_len()
    }

    #[inline]
    fn write_next(&mut self, packet: &mut [u8]) -> bool {
        self.run.write_next(packet)
    }

    #[inline]
    fn seal_next(&mut self, packet: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> bool {
        self.run.seal_next(packet, icrc, ipv4_id)
    }

    #[inline]
    fn seal_more(&mut self, room: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> usize {
        self.run.seal_more(room, icrc, ipv4_id)
    }
}
