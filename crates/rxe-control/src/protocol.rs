//! What travels on the control socket.
//!
//! Each side opens with a [`greeting`], whose form never changes. The daemon follows it with an
//! [`Admission`]. From then on the client sends [`Call`]s and the daemon [`Message`]s. All but the
//! greeting are frames: a 32-bit little-endian length, then that many bytes of `postcard`.
//!
//! The protocol grows without breaking either side: a new variant goes at the end of its enum, and
//! raises the [`REVISION`]. A client uses it only with a daemon of that revision, and a daemon only
//! in answer to such use.

use bytes::{Buf, BytesMut};
use rxe_core::cm::{Event, Id};
use rxe_core::link::{Ends, Route};
use rxe_core::{Gid, Slot};
use rxe_shm::Side;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::inventory::Holdings;
use crate::status::{PathStatus, Status};
use crate::{DeviceId, DeviceInfo, Error, Mark, Refusal, Ticket, cm};

/// Rises with any change to these messages or the statistics page that an older side cannot take.
pub const VERSION: u32 = 1;
/// Rises with each addition. Revision 1 added paths, the annex of the statistics page, and rings.
/// Revision 2 added a daemon's standing, and the interfaces that it awaits.
pub const REVISION: u32 = 4;
/// The revision that added [`cm::Action::Rebind`] and [`cm::Action::Seek`].
pub const SEEK_REVISION: u32 = 3;
/// The revision that added inventories, and the report on devices alone.
pub const INVENTORY_REVISION: u32 = 4;
/// The tag of a [`Request::Devices`] that really asks for [`Reply::Revision`]. A daemon of
/// revision 0 lists its devices, where it would hang up on a request that it does not know.
pub const REVISION_TAG: u64 = u64::MAX;
/// The most multicast groups that one receive socket may join.
pub const MAX_GROUPS_PER_SHARD: usize = 1024;
/// The longest frame that a client may send.
pub const MAX_CALL_LEN: usize = 4096;
/// The longest frame that a daemon may send.
pub const MAX_MESSAGE_LEN: usize = 16 << 20;

const MAGIC: [u8; 4] = *b"rxe\0";

/// The daemon's first frame.
pub type Admission = Result<DaemonInfo, Refusal>;

/// What a daemon says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonInfo {
    /// How it was started.
    pub mode: Mode,
    /// Its process ID, in its own namespace.
    pub pid: u32,
    /// Its release of rxe.
    pub version: String,
}

/// What a daemon tells a client that is about to start programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// Whether the client is in the daemon's PID namespace, or in one below it. If not, the
    /// daemon's namespace may end first.
    pub encloses: bool,
    /// Whether the daemon has low resource limits that it cannot lift.
    pub cramped: bool,
    /// A private daemon stays for as long as a process bears this.
    pub mark: Mark,
    /// For root alone, whose programs may change user.
    pub ticket: Option<Ticket>,
}

/// The ways in which the control plane runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// As `rxe-daemon`, until it is told to stop.
    Service,
    /// As one user's detached process, until it is idle.
    Private,
    /// On a thread of its only client.
    Embedded,
}

/// A client's frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Returned with the reply. Without one, no reply is sent.
    pub tag: Option<u64>,
    /// What is wanted.
    pub request: Request,
}

/// What a client can ask for. The methods of [`Client`](crate::Client) describe each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Request {
    Devices,
    AddDevice { name: Option<String>, netdev: String },
    EnsureDevice { netdev: Option<String> },
    RemoveDevice { name: String },
    OpenShard { device: DeviceId },
    CloseShard { device: DeviceId, slot: Slot },
    Join { device: DeviceId, slot: Slot, group: Gid },
    Leave { device: DeviceId, slot: Slot, group: Gid },
    Status,
    Cm(cm::Request),
    KeepAlive,
    OpenShardWithAnnex { device: DeviceId },
    Paths,
    Share { device: DeviceId, slot: Slot },
    Introduce { device: DeviceId, slot: Slot, ends: Ends },
    Part { device: DeviceId, slot: Slot, ends: Ends },
    Standing,
    Awaited,
    DeviceStatus,
    OpenInventory,
    Holdings { device: DeviceId },
}

/// What a request that succeeds returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Reply {
    Done,
    Device(DeviceInfo),
    Devices(Vec<DeviceInfo>),
    /// Comes with two descriptors: the socket, then the statistics page.
    Shard(Slot),
    Status(Status),
    Cm(cm::Reply),
    Revision(u32),
    Paths(Vec<PathStatus>),
    Standing(Standing),
    Awaited(Vec<String>),
    Holdings(Vec<Holdings>),
}

/// A daemon's frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// The answer to the call with this tag.
    Reply(u64, Result<Reply, Refusal>),
    /// News that nobody asked for.
    Notice(Notice),
    /// News for a shard that shares memory.
    Local(DeviceId, Slot, LocalNews),
}

/// What a shard that shares memory is told of the others on its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LocalNews {
    /// The addresses at which others may be found from now on.
    Addresses(Vec<Gid>),
    /// One of the two has asked for rings. It comes with the descriptors of an `Offer`.
    Met(Ends, Side),
    /// There are no new rings to be had.
    Refused(Ends),
    /// The rings must be given up, and packets take the wire.
    Parted(Ends),
    /// The other shard has closed or died, and all its queue pairs with it.
    Gone(Ends),
}

/// Something that a client should know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// There is a new device.
    DeviceAdded(DeviceInfo),
    /// A device's interface has changed, and now looks like this.
    DeviceChanged {
        /// The device as it is now.
        device: DeviceInfo,
        /// Whether the port has gone up or down.
        port_changed: bool,
        /// Whether the GID table has changed.
        gids_changed: bool,
    },
    /// A device has gone for good. Its port stays taken until every client closes its sockets.
    DeviceRemoved(DeviceId),
    /// Something has happened to one of the client's connection identifiers.
    Cm(Id, Event),
    /// A packet of QP 1, for the client's capture.
    Mirrored {
        /// Whether this host sent it.
        sent: bool,
        /// Its addresses.
        route: Route,
        /// Its UDP payload, with room for an ICRC.
        packet: Vec<u8>,
    },
    /// The daemon has gone, and every device with it. This is the last notice.
    DaemonGone,
    /// The outcome of a [`cm::Action::Seek`].
    Sought {
        /// The identifier that asked.
        id: Id,
        /// Its peer.
        peer: Gid,
        /// Whether that, or the router to it, has answered.
        found: bool,
    },
}

/// The first bytes that each side sends.
pub fn greeting() -> [u8; 8] {
    let ([a, b, c, d], [e, f, g, h]) = (MAGIC, VERSION.to_le_bytes());
    [a, b, c, d, e, f, g, h]
}

/// Checks the other side's first bytes.
pub fn check_greeting(bytes: [u8; 8]) -> Result<(), Error> {
    let [a, b, c, d, version @ ..] = bytes;
    match u32::from_le_bytes(version) {
        _ if [a, b, c, d] != MAGIC => Err(Error::Protocol),
        VERSION => Ok(()),
        daemon => Err(Error::Version { daemon, ours: VERSION }),
    }
}

/// Makes a frame.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).expect("every message has a known size");
    let len = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    frame
}

/// Takes the first frame from `input`, if all of it is there.
pub fn decode<T: DeserializeOwned>(input: &mut BytesMut, limit: usize) -> Result<Option<T>, Error> {
    let Some(&header) = input.first_chunk() else { return Ok(None) };
    let len = u32::from_le_bytes(header) as usize;
    if len > limit {
        return Err(Error::Protocol);
    }
    let Some(body) = input.get(4..4 + len) else { return Ok(None) };
    let Ok((value, [])) = postcard::take_from_bytes(body) else { return Err(Error::Protocol) };
    input.advance(4 + len);
    Ok(Some(value))
}
