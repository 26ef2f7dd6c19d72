//! WRITEs a megabyte to a peer, READs it back and SENDs it, through the `sideway` crate.
//!
//! `sideway-transfer server|client SERVER_ADDRESS:PORT`

use std::error::Error;
use std::io::{Read, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::time::Duration;
use std::{env, thread};

use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::{AddressHandleAttribute, Gid};
use sideway::ibverbs::completion::{
    ExtendedCompletionQueue, GenericCompletionQueue, WorkCompletionStatus,
};
use sideway::ibverbs::device::DeviceList;
use sideway::ibverbs::device_context::Mtu;
use sideway::ibverbs::queue_pair::{
    PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState, SetScatterGatherEntry,
    WorkRequestFlags,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const LENGTH: u32 = 1 << 20;

fn main() -> Result {
    let [_, role, server] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: sideway-transfer server|client SERVER_ADDRESS:PORT".into());
    };
    let is_server = role == "server";
    let mut peer = if is_server {
        TcpListener::bind(server)?.accept()?.0
    } else {
        TcpStream::connect(server)?
    };

    // Two halves, which both hold the pattern at both ends once all is done.
    let pattern = (0..LENGTH).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8 | 1);
    let expected: Vec<u8> = pattern.clone().chain(pattern).collect();
    let mut memory = expected.clone();
    memory[if is_server { 0 } else { LENGTH as usize }..].fill(0);
    let first = memory.as_mut_ptr() as u64;
    let second = first + u64::from(LENGTH);

    let context = DeviceList::new()?.iter().next().ok_or("no device")?.open()?;
    let pd = context.alloc_pd()?;
    let access = AccessFlags::LocalWrite | AccessFlags::RemoteWrite | AccessFlags::RemoteRead;
    // SAFETY: `memory` outlives the region, and is not touched until the last completion.
    let region = unsafe { pd.reg_mr(first as usize, memory.len(), access)? };
    let cq = context.create_cq_builder().setup_cqe(8).build_ex()?;
    let queue = GenericCompletionQueue::from(cq.clone());
    let mut qp =
        pd.create_qp_builder().setup_send_cq(queue.clone()).setup_recv_cq(queue).build_ex()?;

    let gids = context.query_gid_table()?;
    let is_ipv4 = |gid: Gid| Ipv6Addr::from(gid).to_ipv4_mapped().is_some();
    let own = gids.iter().rfind(|entry| is_ipv4(entry.gid())).ok_or("no IPv4 GID")?;
    let peer_gid = Ipv6Addr::from(exchange(&mut peer, Ipv6Addr::from(own.gid()))?);
    let peer_qpn = exchange(&mut peer, qp.qp_number())? as u32;
    let rkey = exchange(&mut peer, region.rkey())? as u32;
    let remote = exchange(&mut peer, first)? as u64;

    let mut path = AddressHandleAttribute::new();
    path.setup_port(1)
        .setup_grh_src_gid_index(own.gid_index().try_into()?)
        .setup_grh_dest_gid(&peer_gid.into())
        .setup_grh_hop_limit(1);
    connect(&mut qp, access, &path, peer_qpn)?;

    if is_server {
        let mut batch = qp.start_post_recv();
        // SAFETY: the buffer lies in the region.
        unsafe { batch.construct_wr(0).setup_sge(region.lkey(), second, LENGTH) };
        batch.post()?;
        exchange(&mut peer, 0u8)?;
        complete(&cq, 1)?;
    } else {
        exchange(&mut peer, 0u8)?;
        let (lkey, signalled) = (region.lkey(), WorkRequestFlags::Signaled);
        let mut batch = qp.start_post_send();
        // SAFETY: the buffers lie in the region, and the fence holds the SEND until the READ ends.
        unsafe {
            let write = batch.construct_wr(0, signalled).setup_write(rkey, remote);
            write.setup_sge(lkey, first, LENGTH);
            let read = batch.construct_wr(1, signalled).setup_read(rkey, remote);
            read.setup_sge(lkey, second, LENGTH);
            let send = batch.construct_wr(2, signalled | WorkRequestFlags::Fence).setup_send();
            send.setup_sge(lkey, second, LENGTH);
        }
        batch.post()?;
        complete(&cq, 3)?;
    }
    assert!(memory == expected, "the bytes differ");
    Ok(())
}

/// Trades a number with the other end, and so also waits for it.
fn exchange(peer: &mut TcpStream, ours: impl Into<u128>) -> Result<u128> {
    let mut bytes = ours.into().to_be_bytes();
    peer.write_all(&bytes)?;
    peer.read_exact(&mut bytes)?;
    Ok(u128::from_be_bytes(bytes))
}

fn connect(
    qp: &mut impl QueuePair,
    access: AccessFlags,
    path: &AddressHandleAttribute,
    peer: u32,
) -> Result {
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::Init)
            .setup_pkey_index(0)
            .setup_port(1)
            .setup_access_flags(access),
    )?;
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::ReadyToReceive)
            .setup_address_vector(path)
            .setup_path_mtu(Mtu::Mtu1024)
            .setup_dest_qp_num(peer)
            .setup_rq_psn(0)
            .setup_max_dest_read_atomic(1)
            .setup_min_rnr_timer(1),
    )?;
    qp.modify(
        QueuePairAttribute::new()
            .setup_state(QueuePairState::ReadyToSend)
            .setup_sq_psn(0)
            .setup_timeout(18)
            .setup_retry_cnt(7)
            .setup_rnr_retry(7)
            .setup_max_read_atomic(1),
    )?;
    Ok(())
}

/// Waits for the requests numbered below `count` to succeed, in order.
fn complete(cq: &ExtendedCompletionQueue, count: u64) -> Result {
    let mut next = 0;
    while next < count {
        for completion in cq.start_poll().into_iter().flatten() {
            if completion.status() != WorkCompletionStatus::Success as u32 {
                return Err(format!("request {next} has status {}", completion.status()).into());
            }
            assert_eq!(completion.wr_id(), next);
            next += 1;
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
