//! Reports and enforces the limits of the adapter that `--limits` describes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rxe_check::{Limit, Limits, checker};
use rxe_core::Mtu;
use rxe_core::qp::Changes;
use rxe_core::work::{SendRequest, Sge, Target, Work};

use crate::error::{Error, Result};
use crate::kind::Kind;
use crate::sys::*;

/// Whether the program has had attributes from the connection manager, which knows only the link.
static MTU_IS_SUGGESTED: AtomicBool = AtomicBool::new(false);

fn limits() -> Option<&'static Limits> {
    checker()?.limits()
}

/// What the device reports, where its own value is `own`.
pub fn lowered<T: Copy + Into<u64> + TryFrom<u64>>(limit: Limit, own: T) -> T {
    let common = limits().map(|limits| limit.common(limits.get(limit), own.into()));
    common.and_then(|common| common.try_into().ok()).unwrap_or(own)
}

/// Refuses `what` with `EINVAL` if it is more than the adapter offers.
pub fn size(limit: Limit, what: &str, wanted: impl Into<u64>) -> Result {
    limits().map_or(Ok(()), |it| it.admit(limit, what, wanted.into())).map_err(Error::invalid)
}

/// Refuses `what` with `EOPNOTSUPP` unless the adapter has the capability.
pub fn feature(limit: Limit, what: &str, bits: u32) -> Result {
    size(limit, what, bits).map_err(|error| Error { errno: libc::EOPNOTSUPP, ..error })
}

/// Refuses one more object with `ENOMEM` if the process has as many as the adapter offers.
pub fn one_more(kind: Kind, limit: Limit) -> Result {
    let Some(checker) = checker().filter(|it| it.limits().is_some()) else { return Ok(()) };
    size(
        limit,
        &format!("the number of this {}", kind.name()),
        checker.objects.count(kind.name()) + 1,
    )
    .map_err(|error| Error { errno: libc::ENOMEM, ..error })
}

pub fn device(mut it: ibv_device_attr) -> ibv_device_attr {
    use Limit::*;
    for (limit, value) in [
        (Qps, &mut it.max_qp),
        (QpDepth, &mut it.max_qp_wr),
        (Capabilities, &mut it.device_cap_flags),
        (Sges, &mut it.max_sge),
        (ReadSges, &mut it.max_sge_rd),
        (Cqs, &mut it.max_cq),
        (CqEntries, &mut it.max_cqe),
        (Mrs, &mut it.max_mr),
        (Mws, &mut it.max_mw),
        (Pds, &mut it.max_pd),
        (PeerReads, &mut it.max_qp_rd_atom),
        (Reads, &mut it.max_qp_init_rd_atom),
        (AllPeerReads, &mut it.max_res_rd_atom),
        (Atomics, &mut it.atomic_cap),
        (Groups, &mut it.max_mcast_grp),
        (GroupMembers, &mut it.max_mcast_qp_attach),
        (Memberships, &mut it.max_total_mcast_qp_attach),
        (Ahs, &mut it.max_ah),
        (Srqs, &mut it.max_srq),
        (SrqDepth, &mut it.max_srq_wr),
        (SrqSges, &mut it.max_srq_sge),
    ] {
        *value = lowered(limit, *value);
    }
    ibv_device_attr { max_mr_size: lowered(MrSize, it.max_mr_size), ..it }
}

pub fn extended(mut it: ibv_device_attr_ex) -> ibv_device_attr_ex {
    let ibv_odp_caps { general_caps, per_transport_caps: [rc, uc, ud] } = &mut it.odp_caps;
    *general_caps = lowered(Limit::Odp, *general_caps);
    let transports = [Limit::RcOdp, Limit::UcOdp, Limit::UdOdp, Limit::XrcOdp];
    for (limit, value) in transports.into_iter().zip([rc, uc, ud, &mut it.xrc_odp_caps]) {
        *value = lowered(limit, *value);
    }
    ibv_device_attr_ex { max_dm_size: lowered(Limit::DeviceMemory, it.max_dm_size), ..it }
}

pub fn port(it: ibv_port_attr) -> ibv_port_attr {
    let mtu = |limit, code: u32| lowered(limit, 128_u32 << code).ilog2() - 7;
    ibv_port_attr {
        max_mtu: mtu(Limit::MaxMtu, it.max_mtu),
        active_mtu: mtu(Limit::ActiveMtu, it.active_mtu),
        max_msg_sz: lowered(Limit::MessageSize, it.max_msg_sz),
        ..it
    }
}

pub fn qp(wanted: &ibv_qp_init_attr_ex) -> Result {
    let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, .. } = wanted.cap;
    one_more(Kind::Qp, Limit::Qps)?;
    if matches!(wanted.qp_type, IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV) {
        feature(Limit::Capabilities, "XRC", IBV_DEVICE_XRC)?;
    }
    if wanted.qp_type != IBV_QPT_XRC_RECV {
        size(Limit::QpDepth, "max_send_wr", max_send_wr)?;
        size(Limit::Sges, "max_send_sge", max_send_sge)?;
    }
    if wanted.srq.is_null() && !matches!(wanted.qp_type, IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV) {
        size(Limit::QpDepth, "max_recv_wr", max_recv_wr)?;
        size(Limit::Sges, "max_recv_sge", max_recv_sge)?;
    }
    Ok(())
}

pub fn note_suggested_mtu() {
    MTU_IS_SUGGESTED.store(true, Relaxed);
}

pub fn changes(changes: &Changes) -> Result {
    size(Limit::PeerReads, "max_dest_rd_atomic", changes.max_peer_reads.unwrap_or(0))?;
    size(Limit::Reads, "max_rd_atomic", changes.max_reads.unwrap_or(0))?;
    let mtu = changes.mtu.filter(|_| !MTU_IS_SUGGESTED.load(Relaxed));
    size(Limit::ActiveMtu, "path_mtu", mtu.map_or(0, |mtu: Mtu| 128_u32 << mtu.code()))
}

pub fn window(r#type: u32) -> Result {
    feature(Limit::Capabilities, "memory windows", IBV_DEVICE_MEM_WINDOW)?;
    if r#type == IBV_MW_TYPE_2 {
        feature(Limit::Capabilities, "windows of type 2", IBV_DEVICE_MEM_WINDOW_TYPE_2B)?;
    }
    one_more(Kind::Mw, Limit::Mws)
}

/// The bytes that an adapter would lock for a region, in place of those of the region `replaced`.
pub fn region(wanted: &rxe_runtime::Registration, replaced: Option<usize>) -> Result<u64> {
    let Some(checker) = checker().filter(|it| it.limits().is_some()) else { return Ok(0) };
    if replaced.is_none() {
        one_more(Kind::Mr, Limit::Mrs)?;
    }
    if wanted.on_demand && wanted.length == usize::MAX {
        return feature(Limit::Odp, "implicit regions", IBV_ODP_SUPPORT_IMPLICIT).map(|()| 0);
    }
    size(Limit::MrSize, "the length", wanted.length as u64)?;
    if wanted.on_demand {
        return feature(Limit::Odp, "on-demand regions", IBV_ODP_SUPPORT).map(|()| 0);
    }
    let before = replaced.map(|region| (region, checker.objects.pin(region, 0)));
    let verdict = checker.objects.admit_pinning(wanted.address, wanted.length);
    before.map(|(region, bytes)| checker.objects.pin(region, bytes));
    verdict.map_err(|reason| Error::new(libc::ENOMEM, reason))
}

/// Notes what [`region`] has admitted.
pub fn pin(region: usize, bytes: u64) {
    checker().map(|checker| checker.objects.pin(region, bytes));
}

pub fn send(request: &SendRequest, sges: &[Sge]) -> Result {
    let length: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
    match (request.work, request.target) {
        (Work::CompareSwap { .. } | Work::FetchAdd { .. }, _) => {
            size(Limit::Atomics, "the atomic_cap that atomics need", 1_u8)
        }
        (Work::Read { .. }, _) => {
            // Some adapters leave it at 0, to mean max_sge.
            if limits().is_some_and(|limits| limits.get(Limit::ReadSges) != 0) {
                size(Limit::ReadSges, "a READ's num_sge", sges.len() as u64)?;
            }
            size(Limit::MessageSize, "the length", length)
        }
        (_, Target::Datagram { .. }) => size(Limit::ActiveMtu, "a datagram's length", length),
        _ => size(Limit::MessageSize, "the length", length),
    }
}
