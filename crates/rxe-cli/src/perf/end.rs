//! What each of the two processes has: a queue pair, and a region that all the work uses.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use rxe_control::plane::DeviceSettings;
use rxe_net::interface::Interface;
use rxe_verbs::{
    Access, Completion, ConnectOptions, Cq, Device, DeviceInfo, Gid, Mtu, Qp, QpKind, SharedRegion,
};

use super::link::{self, Link, PATIENCE};
use super::{Error, Result};
use crate::carrier::Choice;

pub(super) const SEND_DEPTH: u32 = 256;
pub(super) const RECEIVE_DEPTH: u32 = 1024;
/// How often a polling end looks at its link.
const GLANCE: Duration = Duration::from_millis(10);

pub(super) struct End {
    pub(super) qp: Qp,
    cq: Cq,
    pub(super) region: SharedRegion,
    pub(super) device: DeviceInfo,
    /// The length of the messages that measure bandwidth.
    pub(super) size: usize,
}

impl End {
    /// Opens the device that has `address`, or with none a device on loopback if there is one.
    pub(super) fn open(address: Option<IpAddr>, size: usize, carrier: Choice) -> Result<Self> {
        let address = address.filter(|address| !address.is_loopback());
        let netdev = address.map(interface_with).transpose()?;
        let wanted = netdev.clone().map(|netdev| DeviceSettings { name: None, netdev });
        let devices = crate::private::connect(wanted.as_slice(), None)?.client.devices()?;
        let loopback = devices.iter().find(|device| device.loopback).map(|device| &device.netdev);
        let options = match carrier {
            Choice::Auto => Device::options(),
            Choice::Udp => Device::options().udp_only(),
        };
        let device = match netdev.as_ref().or(loopback) {
            Some(netdev) => options.netdev(netdev).open(),
            None => options.open(),
        }?;

        let (pd, cq) = (device.create_pd()?, device.create_cq(SEND_DEPTH + RECEIVE_DEPTH)?);
        let (device, gid) = (device.info()?, address.map(Gid::from));
        let mut builder =
            pd.qp_builder(QpKind::Rc, &cq).send_depth(SEND_DEPTH).receive_depth(RECEIVE_DEPTH);
        if let Some(index) = device.gids.iter().position(|&ours| ours.is_some() && ours == gid) {
            builder = builder.gid_index(index);
        }
        let access = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let region = pd.create_region((4 << 20) + size, access)?;
        Ok(Self { qp: builder.build()?, cq, region, device, size })
    }

    /// Connects to the endpoint that the other end stated, and returns the path MTU.
    pub(super) fn connect(&self, endpoint: &str) -> Result<Mtu> {
        let peer = endpoint.parse()?;
        self.qp.connect_with(peer, ConnectOptions::default().read_depth(128))?;
        Ok(peer.mtu.min(self.device.mtu))
    }

    /// Polls until there is a successful completion, or until `link` has something to say.
    pub(super) fn poll(&self, link: &Link, patience: Duration) -> Result<Option<Completion>> {
        let (mut began, mut glanced) = (None, Duration::ZERO);
        loop {
            // Reading the clock would add to the latency that is being measured.
            for _ in 0..32 {
                if let Some(completion) = self.cq.poll()? {
                    completion.check()?;
                    return Ok(Some(completion));
                }
            }
            let waited = began.get_or_insert_with(Instant::now).elapsed();
            if waited - glanced > GLANCE {
                glanced = waited;
                self.qp.check()?;
                if link.is_readable() {
                    return Ok(None);
                } else if waited > patience {
                    return Err(link::silence());
                }
            }
        }
    }

    /// Polls until there is a successful completion, which the other end must not be slow to cause.
    pub(super) fn next(&self, link: &mut Link) -> Result<Completion> {
        match self.poll(link, PATIENCE)? {
            Some(completion) => Ok(completion),
            None => Err(link.receive::<()>().err().unwrap_or_else(link::silence)),
        }
    }
}

fn interface_with(address: IpAddr) -> Result<String> {
    let all = Interface::all().map_err(Error::io("list the network interfaces"))?;
    let found = all.into_iter().find(|interface| interface.addresses.contains(&address));
    found
        .map(|interface| interface.name)
        .ok_or(Error::Peer(format!("no interface has the address {address}")))
}
