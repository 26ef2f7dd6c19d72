//! Plays either end against the stock `ibv_rc_pingpong`, on an adapter or on kernel rxe.
//!
//! ```text
//! rc_pingpong eth0          # then, on the peer:  ibv_rc_pingpong -g 1 THIS_HOST
//! rc_pingpong eth0 PEER     # after, on the peer: ibv_rc_pingpong -g 1
//! ```
//!
//! The stock program sends from the buffer that it receives into, so each of its messages must
//! repeat our last one. That checks the data in both directions.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rxe_verbs::{Device, Endpoint, Gid, Mtu, QpKind, Request};

// The stock program's defaults: each message takes four packets.
const PORT: u16 = 18515;
const ROUNDS: usize = 1000;
const SIZE: usize = 4096;
const MTU: Mtu = Mtu::B1024;
const FIRST_FILL: u8 = 0x7b;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let netdev = arguments.next().ok_or("usage: rc_pingpong INTERFACE [SERVER]")?;
    let server = arguments.next();

    let device = Device::options().netdev(netdev).open()?;
    let (pd, sends, receives) = (device.create_pd()?, device.create_cq(1)?, device.create_cq(1)?);
    let qp = pd.qp_builder(QpKind::Rc, &sends).receive_cq(&receives).build()?;
    qp.post_receive(0, pd.create_buffer(SIZE)?)?;

    if let Some(server) = &server {
        let mut stream = TcpStream::connect((server.as_str(), PORT))?;
        introduce(&mut stream, qp.endpoint())?;
        qp.connect(listen_to(&mut stream)?)?;
        stream.write_all(b"done\0")?;
    } else {
        let (mut stream, _) = TcpListener::bind(("0.0.0.0", PORT))?.accept()?;
        qp.connect(listen_to(&mut stream)?)?;
        introduce(&mut stream, qp.endpoint())?;
        stream.read_exact(&mut [0; 5])?;
    }

    let patience = Duration::from_secs(30);
    let mut ours = pd.create_buffer(SIZE)?;
    ours.fill(FIRST_FILL);
    // The client serves first, and the turns alternate.
    for turn in 0..2 * ROUNDS {
        if turn.is_multiple_of(2) == server.is_some() {
            ours.iter_mut().zip(turn..).for_each(|(byte, n)| *byte = (n % 251) as u8);
            qp.post(Request::send(ours))?;
            ours = sends.wait(patience)?.into_buffer()?;
        } else {
            let theirs = receives.wait(patience)?.into_buffer()?;
            if *theirs != *ours {
                return Err(format!("message {turn} does not repeat the one before").into());
            }
            qp.post_receive(0, theirs)?;
        }
    }
    println!("{ROUNDS} round trips of {SIZE} bytes, all verified");
    Ok(())
}

/// Each end states `LID:QPN:PSN:GID` in hexadecimal, as a C string.
fn introduce(stream: &mut TcpStream, ours: Endpoint) -> std::io::Result<()> {
    let (qpn, psn, gid) = (ours.qpn.get(), ours.psn.get(), u128::from_be_bytes(ours.gid.0));
    stream.write_all(format!("0000:{qpn:06x}:{psn:06x}:{gid:032x}\0").as_bytes())
}

fn listen_to(stream: &mut TcpStream) -> Result<Endpoint, Box<dyn Error>> {
    let mut text = [0; 52];
    stream.read_exact(&mut text)?;
    let fields: Vec<_> = str::from_utf8(&text)?.trim_end_matches('\0').split(':').collect();
    let [_lid, qpn, psn, gid] = fields[..] else { return Err("not ibv_rc_pingpong".into()) };
    let (qpn, psn) = (u32::from_str_radix(qpn, 16)?, u32::from_str_radix(psn, 16)?);
    let gid = Gid(u128::from_str_radix(gid, 16)?.to_be_bytes());
    Ok(Endpoint::new(gid, qpn.into(), psn.into(), MTU))
}
