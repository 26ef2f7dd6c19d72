//! Work requests for a send queue.

use arrayvec::ArrayVec;
use rxe_core::completion::Notice;
use rxe_core::limits::SGES;
use rxe_core::work::{SendFlags, Sge, Target, Work};

use crate::memory::Extent;
use crate::{
    Access, AddressHandle, Buffer, Buffers, Error, ObjectId, Qpn, Remote, Result, Rkey, Span, Srqn,
    Window,
};

/// The local side of a work request. It is made, with `into`, from any of these:
///
/// | From | What happens to it |
/// |---|---|
/// | [`Buffer`], [`Buffers`], `[Buffer; N]` | It moves into the request, and comes back with the completion |
/// | [`Span`], `&[Span]` | The engine reads or writes the region |
/// | `&[u8]`, `&[u8; N]` | It is copied during the post. For SEND and WRITE, up to the [inline size](crate::QpBuilder::inline_bytes) |
/// | `()` | Nothing: the message is empty |
#[derive(Debug)]
pub struct Local<'a>(pub(crate) Memory<'a>);

#[derive(Debug)]
pub(crate) enum Memory<'a> {
    Owned(Buffers),
    Span(Span),
    Spans(&'a [Span]),
    Inline(&'a [u8]),
}

macro_rules! local_from {
    ($($(@[$($generic:tt)*])? $name:ident: $type:ty => $memory:expr,)*) => {$(
        impl<'a, $($($generic)*)?> From<$type> for Local<'a> {
            #[inline]
            fn from($name: $type) -> Self {
                Self($memory)
            }
        }
    )*};
}

local_from! {
    buffer: Buffer => Memory::Owned(buffer.into()),
    buffers: Buffers => Memory::Owned(buffers),
    @[const N: usize] buffers: [Buffer; N] => Memory::Owned(buffers.into_iter().collect()),
    span: Span => Memory::Span(span),
    spans: &'a [Span] => Memory::Spans(spans),
    bytes: &'a [u8] => Memory::Inline(bytes),
    @[const N: usize] bytes: &'a [u8; N] => Memory::Inline(bytes),
    _nothing: () => Memory::Spans(&[]),
}

/// Room for the longest scatter/gather list.
pub(crate) type List = ArrayVec<Sge, { SGES.max as usize }>;

impl Local<'_> {
    /// Writes the scatter/gather list. Keys mean something only on their own device, so the check
    /// of the domain is what keeps a foreign buffer's key from naming one of ours.
    #[inline]
    pub(crate) fn list<'l>(
        &self,
        pd: ObjectId,
        extent: Extent,
        into: &'l mut List,
    ) -> Result<&'l [Sge]> {
        into.clear();
        let too_many = |_| Error::invalid("a work request can have at most 32 buffers");
        let mut add = |span: Span| into.try_push(span.sge(pd)?).map_err(too_many);
        match &self.0 {
            Memory::Owned(buffers) => {
                buffers.iter().try_for_each(|buffer| add(buffer.span(extent)))
            }
            Memory::Span(span) => add(*span),
            Memory::Spans(spans) => spans.iter().copied().try_for_each(add),
            Memory::Inline(_) if extent == Extent::Capacity => {
                Err(Error::invalid("a receive needs a buffer or a span, not a slice"))
            }
            Memory::Inline(_) => Ok(()),
        }?;
        Ok(into)
    }

    #[inline]
    pub(crate) fn into_buffers(self) -> Buffers {
        if let Memory::Owned(buffers) = self.0 { buffers } else { Buffers::default() }
    }
}

/// A work request for [`Qp::post`](crate::Qp::post). By default its id is 0 and its success is
/// reported.
///
/// ```
/// # use rxe_verbs::*;
/// # fn main() -> Result<()> {
/// # let device = Device::open()?;
/// # let (pd, cq) = (device.create_pd()?, device.create_cq(16)?);
/// # let qp = pd.create_qp(QpKind::Rc, &cq)?;
/// # qp.connect(qp.endpoint())?;
/// let counter = pd.create_region(8, Access::REMOTE_ATOMIC)?;
/// qp.post(Request::fetch_add(pd.create_buffer(8)?, counter.remote(), 5).id(7))?;
///
/// let completion = cq.wait(None)?;
/// assert_eq!(completion.id, 7);
/// assert_eq!(*completion.into_buffer()?, 0_u64.to_ne_bytes());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Request<'a> {
    pub(crate) id: u64,
    pub(crate) work: Work,
    pub(crate) flags: SendFlags,
    pub(crate) target: Target,
    pub(crate) local: Local<'a>,
    /// A misuse, which the post reports.
    pub(crate) flaw: Option<&'static str>,
}

impl<'a> Request<'a> {
    #[inline]
    fn new(work: Work, local: impl Into<Local<'a>>) -> Self {
        let (flags, target) = (SendFlags::SIGNALED, Target::Connected);
        Self { id: 0, work, flags, target, local: local.into(), flaw: None }
    }

    /// Delivers `from` to the peer's next receive.
    pub fn send(from: impl Into<Local<'a>>) -> Self {
        Self::new(Work::Send(Notice::None), from)
    }

    /// Copies `from` to the peer's memory.
    pub fn write(from: impl Into<Local<'a>>, to: Remote) -> Self {
        Self::new(Work::Write { remote: to.raw(), immediate: None }, from)
    }

    /// Fills `into` from the peer's memory.
    pub fn read(into: impl Into<Local<'a>>, from: Remote) -> Self {
        Self::new(Work::Read { remote: from.raw() }, into)
    }

    /// Adds to the peer's aligned 64-bit word. The 8 bytes of `old` get what it was, in this
    /// machine's byte order.
    pub fn fetch_add(old: impl Into<Local<'a>>, word: Remote, add: u64) -> Self {
        Self::new(Work::FetchAdd { remote: word.raw(), add }, old)
    }

    /// Replaces the peer's aligned 64-bit word with `swap` if it equals `compare`. The 8 bytes of
    /// `old` get what it was, in this machine's byte order.
    pub fn compare_swap(old: impl Into<Local<'a>>, word: Remote, compare: u64, swap: u64) -> Self {
        Self::new(Work::CompareSwap { remote: word.raw(), compare, swap }, old)
    }

    /// Stores 8 bytes at an aligned place in the peer's memory, in one piece.
    pub fn atomic_write(bytes: [u8; 8], to: Remote) -> Self {
        Self::new(Work::AtomicWrite { remote: to.raw(), value: bytes }, ())
    }

    /// Completes once earlier writes to `len` bytes of the peer's memory are visible there. The
    /// region needs [`Access::REMOTE_FLUSH`].
    pub fn flush(start: Remote, len: u32) -> Self {
        const GLOBAL_VISIBILITY: u8 = 1;
        let (remote, placement) = (start.raw(), GLOBAL_VISIBILITY);
        Self::new(Work::Flush { remote, length: len, whole_region: false, placement }, ())
    }

    /// Points a window at a span of a region that has [`Access::WINDOW_BIND`], under a new key.
    /// [`Window::remote`] has that key at once, and it works once this request has completed.
    ///
    /// An empty span unbinds a window of type 1. If the post is refused, the earlier binding stands
    /// under its earlier key.
    pub fn bind(window: &mut Window, span: Span, access: Access) -> Self {
        let flaw = (!window.suits(span)).then_some(Span::FOREIGN);
        Self { flaw, ..Self::new(Work::Bind(window.rebind(span, access)), ()) }
    }

    /// Unbinds a local window of type 2.
    pub fn invalidate(window: &Window) -> Self {
        Self::new(Work::Invalidate(window.remote().rkey), ())
    }

    /// Sets the id that the completion repeats.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Reports the request only if it fails. Its buffers come back with the next completion of the
    /// send queue, and it holds its place in that queue until then.
    pub fn unsignaled(self) -> Self {
        Self { flags: self.flags - SendFlags::SIGNALED, ..self }
    }

    /// Starts only when earlier READs and atomics have finished.
    pub fn fenced(self) -> Self {
        Self { flags: self.flags | SendFlags::FENCE, ..self }
    }

    /// Wakes a receiver that has armed its queue with [`Arm::Solicited`](crate::Arm::Solicited).
    pub fn solicited(self) -> Self {
        Self { flags: self.flags | SendFlags::SOLICITED, ..self }
    }

    /// Has a SEND or a WRITE carry a number to the peer's completion. A WRITE then uses up a receive.
    pub fn immediate(mut self, data: u32) -> Self {
        match &mut self.work {
            Work::Send(notice @ Notice::None) => *notice = Notice::Immediate(data),
            Work::Write { immediate, .. } => *immediate = Some(data),
            _ => self.flaw = Some("only a plain SEND or a WRITE can carry immediate data"),
        }
        self
    }

    /// Has a SEND unbind the peer's window of type 2.
    pub fn invalidating(mut self, window: Rkey) -> Self {
        match &mut self.work {
            Work::Send(notice @ Notice::None) => *notice = Notice::Invalidate(window),
            _ => self.flaw = Some("only a plain SEND can invalidate a peer's window"),
        }
        self
    }

    /// Addresses a datagram. For a multicast group, `qpn` is [`Qpn::MULTICAST`].
    pub fn to(self, address: &AddressHandle, qpn: Qpn, qkey: u32) -> Self {
        Self { target: Target::Datagram { route: address.route, qpn, qkey }, ..self }
    }

    /// Addresses an XRC request to one of the peer's shared receive queues.
    pub fn to_srq(self, number: Srqn) -> Self {
        Self { target: Target::Xrc(number), ..self }
    }
}
