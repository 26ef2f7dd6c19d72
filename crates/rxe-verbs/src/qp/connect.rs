//! Taking a queue pair through the states that lead to sending.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use rxe_core::limits::{READ_DEPTH, RETRY_COUNT};
use rxe_core::memory::Access;
use rxe_core::qp::Changes;
use rxe_core::wire::RnrTimer;

use crate::{Error, Gid, Mtu, Psn, Qp, QpKind, Qpn, Result, RouteOptions, State, lock};

/// What a peer must know to connect to a queue pair. As text it is one line, which parses back.
///
/// ```
/// let endpoint: rxe_verbs::Endpoint = "192.0.2.1,17,4660,1024".parse().unwrap();
/// assert_eq!((endpoint.qpn.get(), endpoint.psn.get()), (17, 4660));
/// assert_eq!(endpoint.to_string(), "192.0.2.1,17,4660,1024");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its address.
    pub gid: Gid,
    /// Its number.
    pub qpn: Qpn,
    /// The sequence number of its first packet.
    pub psn: Psn,
    /// The largest path MTU that it takes. A connection uses the smaller of its two ends'.
    pub mtu: Mtu,
}

impl Endpoint {
    /// Describes a peer that stated these in some other way.
    pub fn new(gid: Gid, qpn: Qpn, psn: Psn, mtu: Mtu) -> Self {
        Self { gid, qpn, psn, mtu }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.gid, self.qpn.get(), self.psn.get(), self.mtu)
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |field: &str| field.parse::<u32>().ok().filter(|&number| number < 1 << 24);
        let parse = || {
            let [gid, qpn, psn, mtu] = *text.trim().splitn(5, ',').collect::<Vec<_>>() else {
                return None;
            };
            let mtu = Mtu::ALL.into_iter().find(|known| Some(known.bytes()) == number(mtu))?;
            let gid = gid.parse::<IpAddr>().ok()?.into();
            Some(Self::new(gid, number(qpn)?.into(), number(psn)?.into(), mtu))
        };
        parse().ok_or_else(|| Error::invalid("an endpoint is written ADDRESS,QPN,PSN,MTU"))
    }
}

/// How patient a reliable connection is, and how it marks its packets.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConnectOptions {
    ack_timeout: Option<Duration>,
    pub(crate) retries: u8,
    rnr_delay: Duration,
    pub(crate) rnr_retries: Option<u8>,
    pub(crate) read_depth: u8,
    pub(crate) traffic_class: u8,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            ack_timeout: Some(Duration::from_millis(500)),
            retries: 7,
            rnr_delay: Duration::from_micros(640),
            rnr_retries: None,
            read_depth: 16,
            traffic_class: 0,
        }
    }
}

impl ConnectOptions {
    /// How long a silence costs one retry: half a second by default, or for ever with `None`. It is
    /// rounded up to 4.096 µs times a power of two.
    pub fn ack_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { ack_timeout: timeout.into(), ..self }
    }

    /// How many timeouts in a row are survived: 7 by default, which is the most.
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// How long the peer is told to wait when no receive is posted: 640 µs by default. It is
    /// rounded up to one of 32 steps from 10 µs to 655 ms.
    pub fn rnr_delay(self, rnr_delay: Duration) -> Self {
        Self { rnr_delay, ..self }
    }

    /// How often a message is resent to a peer that has no receive posted: up to 6 times, or with
    /// `None`, the default, for ever.
    pub fn rnr_retries(self, retries: impl Into<Option<u8>>) -> Self {
        Self { rnr_retries: retries.into(), ..self }
    }

    /// How many READs and atomics this end keeps outstanding: 16 by default, and at most 128. The
    /// peer must allow as many; a queue pair of this crate allows 128.
    pub fn read_depth(self, read_depth: u8) -> Self {
        Self { read_depth, ..self }
    }

    /// Sets the IPv4 TOS or IPv6 traffic class. The default is 0.
    pub fn traffic_class(self, traffic_class: u8) -> Self {
        Self { traffic_class, ..self }
    }

    pub(crate) fn timeout_code(&self) -> u8 {
        let covers = |timeout, code: u8| Duration::from_nanos(4096_u64 << code) >= timeout;
        self.ack_timeout
            .map_or(0, |timeout| (1..31).find(|&code| covers(timeout, code)).unwrap_or(31))
    }

    pub(crate) fn rnr_timer(&self) -> RnrTimer {
        // Code 0 is the longest.
        (1..32).map(RnrTimer::new).find(|timer| timer.wait() >= self.rnr_delay).unwrap_or_default()
    }

    pub(crate) fn check(&self) -> Result<()> {
        RETRY_COUNT
            .check(self.retries)
            .and(READ_DEPTH.check(self.read_depth))
            .map_err(Error::runtime)?;
        match self.rnr_retries {
            Some(7..) => Err(Error::invalid("RNR retries must be from 0 to 6, or None for ever")),
            _ => Ok(()),
        }
    }
}

impl Qp {
    /// What a peer must know to connect to it.
    pub fn endpoint(&self) -> Endpoint {
        *lock(&self.endpoint)
    }

    /// Connects to a peer, which must connect to this queue pair's [`endpoint`](Self::endpoint).
    ///
    /// No packet is sent, so this succeeds whether or not the peer is there.
    pub fn connect(&self, peer: Endpoint) -> Result<()> {
        self.connect_with(peer, ConnectOptions::default())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(&self, peer: Endpoint, options: ConnectOptions) -> Result<()> {
        let kind = self.kind();
        if kind == QpKind::Ud {
            return Err(Error::invalid("datagram queue pairs do not connect: use Request::to"));
        }
        options.check()?;
        let route = RouteOptions::default().gid_index(self.gid_index);
        let route = route.traffic_class(options.traffic_class);
        let responds = matches!(kind, QpKind::Rc | QpKind::XrcReceive);
        let requests = matches!(kind, QpKind::Rc | QpKind::XrcSend);

        let to_receive = Changes {
            route: Some(route.route(self.inner.context(), peer.gid)?),
            mtu: Some(peer.mtu.min(self.endpoint().mtu)),
            peer_qpn: Some(peer.qpn),
            receive_psn: Some(peer.psn),
            max_peer_reads: responds.then_some(READ_DEPTH.max as u8),
            rnr_timer: responds.then(|| options.rnr_timer()),
            ..Changes::default()
        };
        let to_send = Changes {
            send_psn: Some(self.endpoint().psn),
            timeout: (kind != QpKind::Uc).then(|| options.timeout_code()),
            retry_count: requests.then_some(options.retries),
            rnr_retry: requests.then_some(options.rnr_retries.unwrap_or(7)),
            max_reads: requests.then_some(options.read_depth),
            ..Changes::default()
        };
        self.modify(State::ReadyToReceive, to_receive)?;
        self.modify(State::ReadyToSend, to_send)
    }

    /// Goes as far from [`State::Reset`] as is possible without a peer.
    pub(super) fn prepare(&self) -> Result<()> {
        lock(&self.endpoint).psn = Psn::new(fastrand::u32(..));
        let basics = Changes { pkey_index: Some(0), port: Some(1), ..Changes::default() };
        if self.kind() != QpKind::Ud {
            // The rights of each region decide what a peer may do.
            let access = Some(Access::all() - Access::ZERO_BASED);
            return self.modify(State::Init, Changes { access, ..basics });
        }
        self.modify(State::Init, Changes { qkey: Some(self.qkey), ..basics })?;
        self.modify(State::ReadyToReceive, Changes::default())?;
        let send_psn = Some(self.endpoint().psn);
        self.modify(State::ReadyToSend, Changes { send_psn, ..Changes::default() })
    }
}
