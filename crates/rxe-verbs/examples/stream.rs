//! A stream over RDMA, used as a TCP stream would be.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::thread;

use rxe_verbs::Device;
use rxe_verbs::net::{Stream, StreamListener};

fn main() -> io::Result<()> {
    let device = Device::open()?;
    let listener = StreamListener::bind(&device, "127.0.0.1:0")?;
    let mut client = Stream::connect(&device, listener.local_addr())?;

    let server = thread::spawn(move || {
        let stream = listener.accept()?;
        io::copy(&mut &stream, &mut &stream)
    });

    client.write_all(b"hello")?;
    client.shutdown(Shutdown::Write)?;
    let mut echo = String::new();
    client.read_to_string(&mut echo)?;
    println!("the server echoed {} bytes: {echo}", server.join().expect("it does not panic")?);
    Ok(())
}
