//! REQ and REP, the two messages that describe queue pairs.

use super::fields::{Reader, Writer};
use super::{IpHeader, ParseError};
use crate::cm::{Offer, Transport};
use crate::link::Route;
use crate::wire::DEFAULT_PKEY;
use crate::{Gid, Mtu, Psn};

/// Stands for both LIDs on a routed path.
const PERMISSIVE_LIDS: u32 = 0xffff_ffff;

/// REQ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The port space and port.
    pub service: u64,
    /// The sender's node GUID.
    pub guid: u64,
    /// The sender's queue pair.
    pub offer: Offer,
    /// The first PSN that the sender expects.
    pub psn: Psn,
    /// The code of how long each side takes to answer a message.
    pub response_timeout: u8,
    /// How often each side may resend a message.
    pub max_retries: u8,
    /// The path, from the sender.
    pub route: Route,
    /// The path's flow label.
    pub flow_label: u32,
    /// The path's MTU.
    pub mtu: Mtu,
    /// The code of the receiver's ACK timeout.
    pub ack_timeout: u8,
    /// The applications' addresses, unless the sender does not use IP addressing.
    pub addresses: Option<IpHeader>,
}

impl Request {
    pub(super) fn parse(body: Reader<'_>) -> Result<Self, ParseError> {
        let transport = match (body.bits(43, 1, 2), body.bits(51, 0, 3)) {
            (0, _) => Transport::Rc,
            (1, _) => Transport::Uc,
            (3, 1) => Transport::Xrc,
            _ => return Err(ParseError::Reserved("transport")),
        };
        Ok(Self {
            service: body.u64(8),
            guid: body.u64(16),
            offer: Offer {
                transport,
                qkey: body.u32(28),
                qpn: body.u24(32).into(),
                responder_resources: body.u8(35),
                initiator_depth: body.u8(39),
                flow_control: body.flag(43, 0),
                retry_count: body.bits(47, 0, 3),
                rnr_retry_count: body.bits(50, 0, 3),
                srq: body.flag(51, 3),
                private_data: body.rest(140 + IpHeader::LEN),
            },
            psn: body.u24(44).into(),
            response_timeout: body.bits(47, 3, 5),
            mtu: Mtu::from_code(body.bits(50, 4, 4)).ok_or(ParseError::Reserved("MTU"))?,
            max_retries: body.bits(51, 4, 4),
            route: Route {
                source: Gid(body.array(56)),
                destination: Gid(body.array(72)),
                traffic_class: body.u8(92),
                hop_limit: body.u8(93),
            },
            flow_label: body.u32(88) >> 12,
            ack_timeout: body.bits(95, 3, 5),
            addresses: IpHeader::parse(body, 140),
        })
    }

    pub(super) fn encode(&self, body: &mut Writer<'_>) {
        let Self { offer, route, .. } = self;
        let (transport, extended) = match offer.transport {
            Transport::Rc | Transport::Ud => (0, 0),
            Transport::Uc => (1, 0),
            Transport::Xrc => (3, 1),
        };
        body.u64(8, self.service);
        body.u64(16, self.guid);
        body.u32(28, offer.qkey);
        body.u24(32, offer.qpn.get());
        body.u8(35, offer.responder_resources);
        body.u8(39, offer.initiator_depth);
        body.bits(43, 3, 5, self.response_timeout);
        body.bits(43, 1, 2, transport);
        body.flag(43, 0, offer.flow_control);
        body.u24(44, self.psn.get());
        body.bits(47, 3, 5, self.response_timeout);
        body.bits(47, 0, 3, offer.retry_count);
        body.u16(48, DEFAULT_PKEY);
        body.bits(50, 4, 4, self.mtu.code());
        body.bits(50, 0, 3, offer.rnr_retry_count);
        body.bits(51, 4, 4, self.max_retries);
        body.flag(51, 3, offer.srq);
        body.bits(51, 0, 3, extended);
        body.u32(52, PERMISSIVE_LIDS);
        body.bytes(56, &route.source.0);
        body.bytes(72, &route.destination.0);
        body.u32(88, self.flow_label << 12);
        body.u8(92, route.traffic_class);
        body.u8(93, route.hop_limit);
        body.bits(95, 3, 5, self.ack_timeout);
        IpHeader::encode(self.addresses, body, 140);
        body.bytes(140 + IpHeader::LEN, &offer.private_data);
    }
}

/// REP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The sender's node GUID.
    pub guid: u64,
    /// The sender's queue pair. Of the transport, a REP shows only whether it is XRC.
    pub offer: Offer,
    /// The first PSN that the sender expects.
    pub psn: Psn,
    /// The code of how long the sender may take to acknowledge a request.
    pub ack_delay: u8,
}

impl Reply {
    pub(super) fn parse(body: Reader<'_>) -> Self {
        // An XRC target's number takes the place of the end-to-end context.
        let (transport, qpn) = match body.u24(16) {
            0 => (Transport::Rc, body.u24(12)),
            target => (Transport::Xrc, target),
        };
        Self {
            offer: Offer {
                transport,
                qkey: body.u32(8),
                qpn: qpn.into(),
                responder_resources: body.u8(24),
                initiator_depth: body.u8(25),
                flow_control: body.flag(26, 0),
                retry_count: 0,
                rnr_retry_count: body.bits(27, 5, 3),
                srq: body.flag(27, 4),
                private_data: body.rest(36),
            },
            psn: body.u24(20).into(),
            ack_delay: body.bits(26, 3, 5),
            guid: body.u64(28),
        }
    }

    pub(super) fn encode(&self, body: &mut Writer<'_>) {
        let offer = &self.offer;
        body.u32(8, offer.qkey);
        body.u24(if offer.transport == Transport::Xrc { 16 } else { 12 }, offer.qpn.get());
        body.u24(20, self.psn.get());
        body.u8(24, offer.responder_resources);
        body.u8(25, offer.initiator_depth);
        body.bits(26, 3, 5, self.ack_delay);
        body.flag(26, 0, offer.flow_control);
        body.bits(27, 5, 3, offer.rnr_retry_count);
        body.flag(27, 4, offer.srq);
        body.u64(28, self.guid);
        body.bytes(36, &offer.private_data);
    }
}
