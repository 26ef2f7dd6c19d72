//! An echo server with a task for each client, and three clients, all on one thread.

use rxe_verbs::cm::{ConnectRequest, Connection, Listener, Options};
use rxe_verbs::{CompletionKind, Device, Pd, QpKind, Request, Result, Status};

/// Returns each message until the client goes, which flushes the receive that waits.
async fn serve(device: Device, pd: Pd, request: ConnectRequest) -> Result<()> {
    let cq = device.create_cq(4)?;
    let qp = pd.create_qp(QpKind::Rc, &cq)?;
    qp.post_receive(0, pd.create_buffer(64)?)?;
    let client = request.accept_async(qp, &Options::default()).await?;
    loop {
        let completion = cq.wait_async().await?;
        match (completion.status, completion.kind) {
            (Status::Flushed, _) => return Ok(()),
            (_, CompletionKind::Receive) => {
                client.post(Request::send(completion.into_buffer()?))?
            }
            _ => client.post_receive(0, completion.into_buffer()?)?,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let device = Device::open()?;
    let (pd, listener) = (device.create_pd()?, Listener::bind(&device, "127.0.0.1:0")?);
    let (address, server) = (listener.local_addr(), (device.clone(), pd.clone()));
    tokio::spawn(async move {
        while let Ok(request) = listener.wait_async().await {
            tokio::spawn(serve(server.0.clone(), server.1.clone(), request));
        }
    });

    for word in ["one", "two", "three"] {
        let cq = device.create_cq(4)?;
        let qp = pd.create_qp(QpKind::Rc, &cq)?;
        qp.post_receive(0, pd.create_buffer(64)?)?;
        let connection = Connection::connect_async(qp, address, &Options::default()).await?;
        connection.post(Request::send(word.as_bytes()).unsignaled())?;
        println!("{}", String::from_utf8_lossy(&cq.wait_async().await?.into_buffer()?));
    }
    Ok(())
}
