//! The control plane on a thread of its only client.

use std::os::unix::net::UnixStream;

use super::admission::Claim;
use super::run::{self, Shared};
use super::{Plane, Settings, connection};
use crate::client::channel::PATIENCE;
use crate::client::connect::Admitted;
use crate::{Client, Error, Mode, Notice};

impl Client {
    /// Starts a control plane that no other process can find, and that ends with the client.
    ///
    /// Its device is on `netdev` and port 4791, or else on loopback and a port of its own.
    pub fn embedded(
        netdev: Option<&str>,
        on_notice: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Self, Error> {
        let failed = Error::io("start the control plane");
        let (ours, theirs) = UnixStream::pair().map_err(&failed)?;
        let (report, failure) = std::sync::mpsc::channel();
        let plane = rxe_guest::spawn_thread("rxe-plane", move || drop(report.send(serve(theirs))));
        let plane = plane.map_err(&failed)?;
        let mut client = match Admitted::greet(ours.into(), None, PATIENCE) {
            Ok(admitted) => admitted.start(on_notice)?,
            Err(error) => return Err(failure.recv().ok().and_then(Result::err).unwrap_or(error)),
        };
        client.threads.push(plane);
        client.ensure_device(netdev)?;
        Ok(client)
    }
}

fn serve(stream: UnixStream) -> Result<(), Error> {
    run::runtime()?.block_on(async {
        let shared = Shared::new(Plane::new(Mode::Embedded, &Settings::default()))?;
        let stream = stream.set_nonblocking(true).and_then(|()| stream.try_into());
        let stream = stream.map_err(Error::io("start the control plane"))?;
        shared.run(connection::serve(shared.clone(), stream, Claim::Credentials)).await;
        Ok(())
    })
}
