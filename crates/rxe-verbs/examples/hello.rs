//! Writes to a peer's memory, and reads it back.

use rxe_verbs::{Access, Device, QpKind, Request};

fn main() -> Result<(), rxe_verbs::Error> {
    // With no daemon running, this is a private device on loopback.
    let device = Device::open()?;
    let (pd, cq) = (device.create_pd()?, device.create_cq(16)?);

    // Two programs would exchange these endpoints, or use the connection manager.
    let (alice, bob) = (pd.create_qp(QpKind::Rc, &cq)?, pd.create_qp(QpKind::Rc, &cq)?);
    alice.connect(bob.endpoint())?;
    bob.connect(alice.endpoint())?;

    // Bob opens some memory to his peers, and need do nothing more.
    let shared = pd.create_region(4096, Access::REMOTE_READ | Access::REMOTE_WRITE)?;

    // Alice writes to it, and reads it back. Her buffer returns with the completion.
    alice.post(Request::write(b"hello, RDMA", shared.remote()).unsignaled())?;
    alice.post(Request::read(pd.create_buffer(11)?, shared.remote()))?;
    let buffer = cq.wait(None)?.into_buffer()?;

    println!("{}", String::from_utf8_lossy(&buffer));
    Ok(())
}
