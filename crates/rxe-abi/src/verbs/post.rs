//! `ibv_post_send`, `ibv_post_recv`, `ibv_post_srq_recv` and `ibv_bind_mw`. They neither allocate
//! nor lock.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use rxe_core::completion::Notice;
use rxe_core::memory::WindowKind;
use rxe_core::qp::QpKind;
use rxe_core::work::{Buffers, Remote, SendFlags, SendRequest, Sge, Target, Work};
use rxe_core::{Qpn, Rkey, Srqn, limits};
use rxe_runtime::Posting;

use super::{Qp, mw};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, required};
use crate::handle::{self, Handle, Out, field};
use crate::sys::*;

#[inline]
pub(super) fn flags(bits: u32) -> SendFlags {
    SendFlags::from_bits_truncate(bits as u8)
}

#[inline]
pub(super) fn remote(rkey: u32, address: u64) -> Remote {
    Remote { address, rkey: Rkey(rkey) }
}

#[inline]
pub(super) fn datagram(ah: Handle<ibv_ah>, qpn: u32, qkey: u32) -> Result<Target> {
    Ok(Target::Datagram { route: ah.get()?.route, qpn: Qpn::new(qpn), qkey })
}

/// Reads the caller's list once, so that what is checked is what is queued. A list that is too long
/// for any queue is left unread, to be refused by its length.
#[inline]
fn snapshot<'a>(list: &'a [Sge], room: &'a mut [MaybeUninit<Sge>]) -> &'a [Sge] {
    let Some(room) = room.get_mut(..list.len()) else { return list };
    // SAFETY: each read is through a reference, and every element of `room` is then written.
    unsafe {
        room.iter_mut()
            .zip(list)
            .for_each(|(copy, sge)| _ = copy.write(std::ptr::read_volatile(sge)));
        std::slice::from_raw_parts(room.as_ptr().cast(), room.len())
    }
}

/// The bytes of an inline buffer, whose key does not count.
///
/// # Safety
///
/// They must be readable.
#[inline]
unsafe fn inline_bytes<'a>(sge: &Sge) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { handle::array(std::ptr::with_exposed_provenance(sge.address as usize), sge.length) }
}

/// # Safety
///
/// The request must have the members that its opcode calls for, and `sges` must be its buffers.
#[inline]
unsafe fn work(wr: &ibv_send_wr, sges: &[Sge]) -> Result<Work> {
    // SAFETY: each is read only for an opcode that sets it.
    let (rdma, atomic) = (|| unsafe { wr.wr.rdma }, || unsafe { wr.wr.atomic });
    let place = || remote(rdma().rkey, rdma().remote_addr);
    let word = || remote(atomic().rkey, atomic().remote_addr);
    let immediate = || u32::from_be(wr.imm_data);
    Ok(match wr.opcode {
        IBV_WR_SEND => Work::Send(Notice::None),
        IBV_WR_SEND_WITH_IMM => Work::Send(Notice::Immediate(immediate())),
        IBV_WR_SEND_WITH_INV => Work::Send(Notice::Invalidate(Rkey(wr.imm_data))),
        IBV_WR_RDMA_WRITE => Work::Write { remote: place(), immediate: None },
        IBV_WR_RDMA_WRITE_WITH_IMM => Work::Write { remote: place(), immediate: Some(immediate()) },
        IBV_WR_RDMA_READ => Work::Read { remote: place() },
        IBV_WR_ATOMIC_FETCH_AND_ADD => Work::FetchAdd { remote: word(), add: atomic().compare_add },
        IBV_WR_ATOMIC_CMP_AND_SWP => {
            Work::CompareSwap { remote: word(), compare: atomic().compare_add, swap: atomic().swap }
        }
        IBV_WR_LOCAL_INV => Work::Invalidate(Rkey(wr.imm_data)),
        IBV_WR_BIND_MW => {
            let ibv_wr_bind_mw { mw, rkey, bind_info } = &wr.bind_mw;
            Work::Bind(mw::bind(*mw, WindowKind::Type2, *rkey, bind_info)?)
        }
        IBV_WR_ATOMIC_WRITE => {
            // SAFETY: this opcode's one buffer is read as an inline one is.
            let bytes = sges.first().map(|sge| unsafe { inline_bytes(sge) }).transpose()?;
            let value = bytes.and_then(|bytes| bytes.try_into().ok());
            let value = value.ok_or(Error::invalid("ATOMIC_WRITE takes one buffer of 8 bytes"))?;
            Work::AtomicWrite { remote: place(), value }
        }
        other => return Err(Error::invalid(format!("opcode {other} cannot be posted this way"))),
    })
}

/// # Safety
///
/// The request must be as `ibv_post_send` asks.
// Not inlined, so that its lists are off the stack when the engine runs.
#[inline(never)]
unsafe fn push(qp: &Qp, posting: &mut Posting<'_>, wr: &ibv_send_wr) -> Result {
    // SAFETY: the caller's promise covers the list, the unions and the buffers.
    unsafe {
        // Programs leave the list uninitialised in requests that have none.
        let listless = matches!(wr.opcode, IBV_WR_LOCAL_INV | IBV_WR_BIND_MW);
        let sges = if listless { &[] } else { handle::array(wr.sg_list, wr.num_sge)? };
        let mut room = [MaybeUninit::uninit(); limits::SGES.max as usize];
        let sges = snapshot(sges, &mut room);
        let work = work(wr, sges)?;
        let target = match qp.inner.kind() {
            QpKind::Ud if !listless => {
                datagram(wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey)?
            }
            QpKind::XrcSend => Target::Xrc(Srqn(wr.qp_type)),
            _ => Target::Connected,
        };
        let request = SendRequest { id: wr.wr_id, work, flags: flags(wr.send_flags), target };

        let inline = wr.send_flags & IBV_SEND_INLINE != 0
            && matches!(work, Work::Send(_) | Work::Write { .. })
            && sges.len() <= limits::SGES.max as usize;
        let mut push = |buffers: Buffers<'_>| {
            checking::work::push(qp.inner.token(), posting, &request, buffers)
        };
        match sges {
            _ if !inline => push(Buffers::Registered(sges))?,
            [only] => push(Buffers::Inline(&[inline_bytes(only)?]))?,
            _ => {
                let mut pieces = [&[][..]; limits::SGES.max as usize];
                for (piece, sge) in pieces.iter_mut().zip(sges) {
                    *piece = inline_bytes(sge)?;
                }
                push(Buffers::Inline(&pieces[..sges.len()]))?;
            }
        }
    }
    Ok(())
}

/// Runs `post`, which leaves its cursor on the request that failed, and reports that request.
#[inline]
fn post_list<T>(
    name: &str,
    mut cursor: *const T,
    bad: Out<*const T>,
    post: impl FnOnce(&mut *const T) -> Result,
) -> c_int {
    let errno = call::giving(name, || post(&mut cursor)).err().unwrap_or(0);
    if errno != 0 {
        bad.map(|bad| bad.write(cursor));
    }
    errno
}

pub unsafe extern "C" fn post_send(
    qp: Handle<ibv_qp>,
    first: *const ibv_send_wr,
    bad: Out<*const ibv_send_wr>,
) -> c_int {
    post_list("ibv_post_send", first, bad, |cursor| {
        let qp = qp.get()?;
        let mut posting = qp.inner.posting()?;
        // SAFETY: the list is as the man page asks.
        unsafe {
            while let Some(wr) = cursor.as_ref() {
                push(qp, &mut posting, wr)?;
                *cursor = wr.next;
            }
        }
        Ok(())
    })
}

/// # Safety
///
/// The list must be as `ibv_post_recv` asks.
#[inline]
unsafe fn each_receive(
    cursor: &mut *const ibv_recv_wr,
    queue: u64,
    post: impl Fn(u64, &[Sge]) -> std::result::Result<(), rxe_runtime::Error>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        while let Some(wr) = cursor.as_ref() {
            let sges = handle::array(wr.sg_list, wr.num_sge)?;
            checking::work::receive(queue, wr.wr_id, sges, || post(wr.wr_id, sges))?;
            *cursor = wr.next;
        }
    }
    Ok(())
}

pub unsafe extern "C" fn post_recv(
    qp: Handle<ibv_qp>,
    first: *const ibv_recv_wr,
    bad: Out<*const ibv_recv_wr>,
) -> c_int {
    post_list("ibv_post_recv", first, bad, |cursor| {
        let qp = &qp.get()?.inner;
        // SAFETY: the list is as the man page asks, and its buffers are the device's from now on.
        unsafe { each_receive(cursor, qp.token(), |id, sges| qp.post_receive(id, sges)) }
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: Handle<ibv_srq>,
    first: *const ibv_recv_wr,
    bad: Out<*const ibv_recv_wr>,
) -> c_int {
    post_list("ibv_post_srq_recv", first, bad, |cursor| {
        let srq = &srq.get()?.inner;
        // SAFETY: the list is as the man page asks, and its buffers are the device's from now on.
        unsafe { each_receive(cursor, srq.token(), |id, sges| srq.post(id, sges)) }
    })
}

pub extern "C" fn bind_mw(
    qp: Handle<ibv_qp>,
    mw: Handle<ibv_mw>,
    request: Option<&ibv_mw_bind>,
) -> c_int {
    call::errno("ibv_bind_mw", || {
        let (window, request) = (mw.get()?, required(request, "mw_bind")?);
        let tag = field!(window.c => rkey).wrapping_add(1);
        let bind = mw::bind(mw, WindowKind::Type1, tag, &request.bind_info)?;
        let request = SendRequest {
            id: request.wr_id,
            work: Work::Bind(bind),
            flags: flags(request.send_flags),
            target: Target::Connected,
        };
        let (qp, none) = (&qp.get()?.inner, Buffers::Registered(&[]));
        // SAFETY: the program means to lend the window's bytes to the peer.
        unsafe { checking::work::push(qp.token(), &mut qp.posting()?, &request, none) }?;
        field!(window.c => rkey = bind.rkey.0);
        Ok(())
    })
}
