//! Asks a peer's connection manager for a connection that it is bound to refuse.
//!
//! Every RoCE implementation answers that, and answers to UDP port 4791, which shows that packets
//! get through in both directions.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rxe_control::cm::{self, Action};
use rxe_control::protocol::{Reply, Request};
use rxe_control::{Client, Error, Notice};
use rxe_core::Qpn;
use rxe_core::cm::{Binding, Event, Offer, Path, PortSpace};

/// Gets a message for each answer from a peer.
pub type Answers = Receiver<()>;

/// Connects to the daemon.
pub fn connect() -> (Result<Client, Error>, Answers) {
    let (sender, answers) = mpsc::channel();
    (Client::connect(forward(sender)), answers)
}

/// Stands in for a daemon on `netdev`, for as long as the client lives.
pub fn stand_in(netdev: &str) -> Result<(Client, Answers), Error> {
    let (sender, answers) = mpsc::channel();
    Ok((Client::embedded(Some(netdev), forward(sender))?, answers))
}

fn forward(sender: Sender<()>) -> impl FnMut(Notice) + Send {
    move |notice| {
        if let Notice::Cm(_, Event::Rejected { .. }) = notice {
            let _ = sender.send(());
        }
    }
}

/// Knocks once, and returns whether an answer to this or an earlier knock came in time.
pub fn knock(
    (client, answers): &(Client, Answers),
    mut local: SocketAddr,
    mut peer: SocketAddr,
    patience: Duration,
) -> Result<bool, Error> {
    local.set_port(0);
    // Nothing can listen on port 0, so no application hears of this.
    peer.set_port(0);
    let binding = Binding { space: PortSpace::Tcp, address: local, reuse: false, v6_only: false };
    let Reply::Cm(cm::Reply::Bound { id, .. }) =
        client.call(Request::Cm(cm::Request::Bind(binding)))?
    else {
        return Err(Error::Protocol);
    };
    // A number in the control plane's own slot cannot be that of a live connection.
    let offer = Offer { qpn: Qpn::new(2 + id.0 % 8192), ..Offer::default() };
    let connect = Action::Connect { offer, traffic_class: 0, ack_timeout: Path::ACK_TIMEOUT };
    for action in [Action::Resolve(peer), connect] {
        client.call(Request::Cm(cm::Request::On(id, action)))?;
    }
    Ok(answers.recv_timeout(patience).is_ok())
}
