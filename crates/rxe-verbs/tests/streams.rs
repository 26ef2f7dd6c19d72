//! Byte streams, on a device that each test has to itself.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

use rxe_verbs::cm::{Connection, Listener, Options};
use rxe_verbs::net::{Stream, StreamListener};
use rxe_verbs::{Device, DeviceOptions, QpKind, Remote, Request};

const PATIENCE: Duration = Duration::from_secs(60);

fn site(options: DeviceOptions) -> io::Result<(Device, StreamListener)> {
    let device = options.embedded().open()?;
    StreamListener::bind(&device, "127.0.0.1:0").map(|listener| (device, listener))
}

fn pair(options: DeviceOptions) -> io::Result<(Stream, Stream)> {
    let (device, listener) = site(options)?;
    Ok((Stream::connect(&device, listener.local_addr())?, listener.accept()?))
}

/// More than the buffers of both directions hold.
fn lots() -> Vec<u8> {
    let mut bytes = vec![0; 3 << 20];
    fastrand::fill(&mut bytes);
    bytes
}

#[test]
fn an_echo_comes_back_whole_through_loss_and_reordering() -> io::Result<()> {
    let (client, server) = pair(Device::options().faults("loss=1%,reorder=1%,seed=7"))?;
    let (sent, mut echo) = (lots(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        scope.spawn(|| (&client).write_all(&sent).and(client.shutdown(Shutdown::Write)).unwrap());
        (&client).read_to_end(&mut echo)
    })?;
    assert!(echo == sent);
    Ok(())
}

#[test]
fn a_read_gives_up_at_its_time_limit_and_the_stream_goes_on() -> io::Result<()> {
    let (mut client, mut server) = pair(Device::options())?;
    for limit in [Duration::ZERO, Duration::from_millis(5)] {
        server.set_timeout(limit);
        assert_eq!(server.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    server.set_timeout(None);
    client.write_all(b"last words")?;
    drop(client);
    assert_eq!(io::read_to_string(&server)?, "last words");
    assert_eq!(server.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

#[test]
fn a_dropped_listener_resets_what_it_had_not_accepted_and_frees_its_port() -> io::Result<()> {
    let (device, listener) = site(Device::options())?;
    let address = listener.local_addr();
    let _kept = (Stream::connect(&device, address)?, listener.accept()?);
    let mut client = Stream::connect(&device, address)?;
    drop(listener);
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    StreamListener::bind(&device, address).map(drop)
}

#[test]
fn a_refusal_by_a_private_device_says_that_no_other_process_shares_it() -> io::Result<()> {
    let (_, elsewhere) = site(Device::options())?;
    let (device, address) = (Device::options().embedded().open()?, elsewhere.local_addr());
    let qp = device.create_pd()?.create_qp(QpKind::Rc, &device.create_cq(1)?)?;
    let refusals = [
        Stream::connect(&device, address).unwrap_err(),
        Connection::connect(qp, address).unwrap_err().into(),
    ];
    for error in refusals {
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        assert!(error.to_string().contains("which no other process shares"), "{error}");
    }
    Ok(())
}

/// What a stream reads from a server that answers with `hello`, and then sends `message`.
fn error_from(hello: &[u8], message: u32) -> io::Result<io::Error> {
    let device = Device::options().embedded().open()?;
    let (listener, cq) = (Listener::bind(&device, "127.0.0.1:0")?, device.create_cq(256)?);
    let (address, opener): (SocketAddr, _) = (listener.local_addr(), device.clone());
    let client = thread::spawn(move || Stream::connect(&opener, address)?.read(&mut [0]));
    let (request, qp) = (listener.wait(PATIENCE)?, device.create_pd()?.create_qp(QpKind::Rc, &cq)?);
    let table = Remote::from_bytes(*request.private_data()[8..].first_chunk().unwrap());
    let server = request.accept_with(qp, &Options::default().private_data(hello));
    server.iter().for_each(|it| _ = it.post(Request::write((), table).immediate(message)));
    Ok(client.join().unwrap().unwrap_err())
}

#[test]
fn a_peer_that_breaks_the_rules_gets_an_error_that_names_the_rule() -> io::Result<()> {
    let mut hello = [0; 40];
    (hello[0], hello[3], hello[23], hello[39]) = (1, 64, 2, 64);
    let cases = [
        (&[][..], 0, "names no known version"),
        (&hello, (1 << 29) - 1, "sends more than it was given room for"),
        (&hello, 6 << 29, "maps more buffers"),
    ];
    for (hello, message, rule) in cases {
        let error = error_from(hello, message)?;
        assert!(error.to_string().contains(rule), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn tasks_on_one_thread_echo_lots_both_ways_at_once() -> io::Result<()> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};

    let (device, listener) = site(Device::options())?;
    let connecting = Stream::connect_async(&device, listener.local_addr());
    let (client, server) = tokio::try_join!(connecting, listener.accept_async())?;
    let server = tokio::spawn(async {
        let (mut from, mut to) = split(server);
        copy(&mut from, &mut to).await?;
        to.shutdown().await
    });
    let ((mut from, mut to), sent, mut echo) = (split(client), lots(), Vec::new());
    let writing = async {
        to.write_all(&sent).await?;
        to.shutdown().await
    };
    tokio::try_join!(writing, from.read_to_end(&mut echo))?;
    assert!(echo == sent);
    server.await?
}
