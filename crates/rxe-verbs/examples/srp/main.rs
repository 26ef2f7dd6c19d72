//! A storage server: it serves one file as a disk, by the SCSI RDMA Protocol.
//!
//! ```text
//! srp FILE [ADDRESS:PORT [INTERFACE]]
//! ```
//!
//! [`session`] is the RDMA part. [`message`] has the protocol's formats, and [`disk`] its commands.
//! Like the protocol, it lets in anyone who can reach the port.

mod disk;
mod message;
mod session;

use std::env;
use std::error::Error;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use rxe_verbs::Device;
use rxe_verbs::cm::{Connection, Listener};

use disk::Disk;
use message::Login;
use session::Session;

/// Each session takes a thread, and up to a megabyte.
const MAX_SESSIONS: usize = 256;

/// A session, as the thread that takes logins sees it.
struct Running {
    login: Login,
    connection: Weak<Connection>,
    thread: JoinHandle<()>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let path = arguments.next().ok_or("usage: srp FILE [ADDRESS:PORT [INTERFACE]]")?;
    let disk = Arc::new(Disk::open(&path).map_err(|error| format!("{path}: {error}"))?);
    let address = arguments.next().unwrap_or("127.0.0.1:5555".into());
    let device = arguments.next().into_iter().fold(Device::options(), |it, name| it.netdev(name));
    let listener = Listener::bind(&device.open()?, address)?;
    println!("serving {path} on {}", listener.local_addr());

    let mut sessions: Vec<Running> = Vec::new();
    for request in listener.incoming() {
        let request = request?;
        let (peer, login) = (request.peer_addr(), Login::parse(request.private_data()));
        // The old sessions must have written their last before the new one writes its first.
        let is_over = |old: &mut Running| old.thread.is_finished() || login.replaces(&old.login);
        for old in sessions.extract_if(.., is_over) {
            old.connection.upgrade().inspect(|connection| _ = connection.disconnect());
            _ = old.thread.join();
        }
        if let Some(refusal) = login.refusal(sessions.len() < MAX_SESSIONS) {
            _ = request.reject(&refusal);
            eprintln!("{peer}: refused");
            continue;
        }
        match Session::accept(request, &login, Arc::clone(&disk)) {
            Err(error) => eprintln!("{peer}: {error}"),
            Ok(session) => {
                println!("{peer}: logged in");
                let connection = Arc::downgrade(&session.connection);
                let thread = thread::Builder::new().spawn(move || match session.serve() {
                    Ok(()) => println!("{peer}: logged out"),
                    Err(error) => eprintln!("{peer}: {error}"),
                })?;
                sessions.push(Running { login, connection, thread });
            }
        }
    }
    Ok(())
}
