//! A server that returns a message, and a client that finds it by address and port.

use rxe_verbs::cm::{Connection, Listener};
use rxe_verbs::{Cq, Device, Qp, QpKind, Request, Result};

/// A queue pair that is ready for one message.
fn prepare(device: &Device) -> Result<(Qp, Cq)> {
    let (pd, cq) = (device.create_pd()?, device.create_cq(4)?);
    let qp = pd.create_qp(QpKind::Rc, &cq)?;
    qp.post_receive(0, pd.create_buffer(64)?)?;
    Ok((qp, cq))
}

fn serve(device: &Device, listener: &Listener) -> Result<()> {
    let (qp, cq) = prepare(device)?;
    let client = listener.accept(qp)?;
    let message = cq.wait(None)?.into_buffer()?;
    client.post(Request::send(message))?;
    client.wait_closed(None)
}

fn main() -> Result<()> {
    let device = Device::open()?;
    let listener = Listener::bind(&device, "127.0.0.1:0")?;
    let (address, (qp, cq)) = (listener.local_addr(), prepare(&device)?);
    let server = std::thread::spawn(move || serve(&device, &listener));

    let connection = Connection::connect(qp, address)?;
    connection.post(Request::send(b"hello, server").unsignaled())?;
    println!("{}", String::from_utf8_lossy(&cq.wait(None)?.into_buffer()?));
    drop(connection);
    server.join().expect("the server does not panic")
}
