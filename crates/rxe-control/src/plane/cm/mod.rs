//! Joins the connection manager to clients and to QP 1 of each device.

mod host;
mod resolve;
mod searches;
#[cfg(test)]
mod tests;

use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use rxe_core::cm::{self, Transmit};
use rxe_core::counters::Counter;
use rxe_core::link::{Flow, Link, Route, SendError};
use rxe_core::wire::{DEFAULT_PKEY, Deth, Headers, Opcode, Operation, Packet, Service};
use rxe_core::{Psn, Qpn, Slot, Time};

pub(super) use self::host::Host;
use self::resolve::scoped;
use super::clients::{ClientId, Clients};
use super::control_socket::ControlSocket;
use super::{Device, Plane};
use crate::cm::{Action, Reply, Request};
use crate::protocol::Message;
use crate::status::Listener;
use crate::{DeviceId, Notice, Refusal};

const SEND_ONLY: Opcode = Opcode::only(Service::Ud, Operation::Send);
/// A dead client may leave thousands of peers to tell, and a small socket buffer holds about 150
/// MADs. So this many go at once, and the rest after [`BURST_GAP`].
const BURST: usize = 64;
const BURST_GAP: Duration = Duration::from_millis(1);

impl Plane {
    pub(super) fn serve_cm(
        &mut self,
        client: ClientId,
        request: Request,
    ) -> Result<Reply, Refusal> {
        if request == Request::Mirror {
            self.clients[client].peer.require_administrator()?;
        }
        if let Request::On(id, Action::Connect { offer, .. } | Action::Accept(offer)) = &request {
            self.check_claim(client, *id, offer.qpn)?;
        }
        let devices: Vec<_> = self.devices.values().map(|device| &device.info).collect();
        Ok(self.cm.serve(self.time(Instant::now()), client, &devices, request)?)
    }

    /// Refuses to offer a peer the queue pair of another process. The peer would send to it, or
    /// take its present connection for a stale one. A number that is nobody's is harmless.
    fn check_claim(&self, client: ClientId, id: cm::Id, qpn: Qpn) -> Result<(), Refusal> {
        let device = self.cm.device_of(id).and_then(|device| self.devices.get(&device));
        let Some(loan) = device.and_then(|d| d.shards.lent.get(&qpn.slot())) else { return Ok(()) };
        let [asker, holder] = [client, loan.client].map(|id| &self.clients[id].peer);
        // Every process outside our PID namespace has the ID 0.
        let is_same = asker.pid != 0 && (asker.pid, asker.uid) == (holder.pid, holder.uid);
        if client == loan.client || is_same {
            return Ok(());
        }
        Err(Refusal::Environment(format!("queue pair {qpn} belongs to another process")))
    }

    /// Takes some packets from each device's own socket, and is ready if there may be more.
    pub(super) fn poll_packets(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.time(Instant::now());
        let (mut outcome, mut received) = (Poll::Pending, 0);
        for Device { info, control, .. } in self.devices.values_mut() {
            let device = cm::Device { id: info.id.0, guid: info.guid() };
            let polled = control.poll_receive(cx, &info.gids, |route, packet| {
                // An answer comes from the address that was asked, which a broadcast lacks.
                if !info.gids.contains(&Some(route.destination)) {
                    return Err(Counter::UnknownQp);
                }
                mirror(&self.cm, &mut self.clients, false, route, packet);
                self.cm.manager.receive(now, device, route, mad_in(packet)?);
                received += 1;
                Ok(())
            });
            if polled.is_ready() {
                outcome = polled;
            }
        }
        // No MAD causes more than two, so a flood cannot make the queue grow.
        self.send_mads(now, 2 * received);
        outcome
    }

    pub(super) fn cm_deadline(&self, now: Time) -> Option<Time> {
        self.cm.manager.has_transmits().then(|| now + BURST_GAP).or(self.cm.deadline())
    }

    pub(super) fn tick_cm(&mut self, now: Time) {
        self.cm.manager.handle_timeout(now);
        for (client, notice) in self.cm.poll_searches(now) {
            self.clients.send(client, &Message::Notice(notice), Vec::new());
        }
        self.deliver_cm_events(now);
        self.send_mads(now, BURST);
    }

    /// Ends a device's connections while it can still send.
    pub(super) fn remove_cm_device(&mut self, id: DeviceId) {
        let now = self.time(Instant::now());
        self.cm.remove_device(now, id);
        self.deliver_cm_events(now);
        self.send_last_mads();
    }

    /// Sends all that is queued, pausing between bursts, before a socket closes.
    pub(super) fn send_last_mads(&mut self) {
        while self.send_mads(self.time(Instant::now()), BURST) == BURST {
            thread::sleep(BURST_GAP);
        }
    }

    pub(super) fn listeners(&self, visible: impl Fn(&ClientId) -> bool) -> Vec<Listener> {
        let mut listeners: Vec<_> = self.cm.listeners().filter(|(id, _)| visible(id)).collect();
        listeners.sort_by_key(|(_, binding)| (binding.space, binding.address.port()));
        let describe = |(client, binding): (ClientId, cm::Binding)| Listener {
            pid: self.clients[client].peer.pid,
            port_space: format!("{:?}", binding.space).to_lowercase(),
            address: binding.address,
        };
        listeners.into_iter().map(describe).collect()
    }

    fn deliver_cm_events(&mut self, now: Time) {
        let mtu_of = |id| self.devices.get(&id).map(|device| device.info.mtu());
        while let Some((client, id, mut event)) = self.cm.poll_event(now, mtu_of) {
            if let cm::Event::Requested { local, peer, terms, .. } = &mut event
                && let Some(Device { info, .. }) = self.devices.get(&terms.path.device.into())
            {
                (*local, *peer) = (scoped(*local, info), scoped(*peer, info));
            }
            self.clients.send(client, &Message::Notice(Notice::Cm(id, event)), Vec::new());
        }
    }

    /// Sends up to `most` queued MADs, and returns how many there were.
    fn send_mads(&mut self, now: Time, most: usize) -> usize {
        let mut sent = 0;
        while sent < most
            && let Some(transmit) = self.cm.manager.poll_transmit()
        {
            if let Some(device) = self.devices.get_mut(&DeviceId(transmit.device)) {
                let packet = send(&mut device.control, &transmit);
                mirror(&self.cm, &mut self.clients, true, transmit.route, packet);
            }
            sent += 1;
        }
        self.devices.values_mut().for_each(|device| _ = device.control.path.flush(now));
        sent
    }
}

/// The MAD in a packet for QP 1, or why it is dropped.
fn mad_in(Packet { headers, payload }: Packet<'_>) -> Result<&[u8], Counter> {
    const FULL_MEMBER: u16 = 0x8000;
    if headers.opcode != SEND_ONLY {
        Err(Counter::WrongService)
    } else if headers.pkey | FULL_MEMBER != DEFAULT_PKEY {
        Err(Counter::BadPkey)
    } else if headers.deth.qkey != cm::QKEY {
        Err(Counter::BadQkey)
    } else {
        Ok(payload)
    }
}

/// A MAD that finds no room is lost, and the protocol repeats it.
fn send<'a>(socket: &mut ControlSocket, transmit: &'a Transmit) -> Packet<'a> {
    let psn = Psn::new(socket.counted.get(Counter::PacketsSent) as u32);
    let deth = Deth { qkey: cm::QKEY, source: Qpn::CM };
    let headers = Headers { deth, ..Headers::new(SEND_ONLY, Qpn::CM, psn) };
    let packet = Packet { headers, payload: &transmit.mad };
    let flow = Flow { route: transmit.route, slot: Slot::CONTROL };
    let write = |out: &mut [u8]| {
        packet.encode(out);
        true
    };
    let sent = loop {
        match socket.path.link().send(&flow, packet.wire_len(), write) {
            // That was an earlier packet, and it has been counted.
            Err(SendError::Refused { .. }) => {}
            sent => break sent,
        }
    };
    socket.counted.count(if sent.is_ok() { Counter::PacketsSent } else { Counter::SendErrors });
    packet
}

fn mirror(host: &Host, clients: &mut Clients, sent: bool, route: Route, packet: Packet<'_>) {
    for &client in &host.mirrors {
        let mut bytes = vec![0; packet.wire_len()];
        packet.encode(&mut bytes);
        let copy = Notice::Mirrored { sent, route, packet: bytes };
        clients.send(client, &Message::Notice(copy), Vec::new());
    }
}
