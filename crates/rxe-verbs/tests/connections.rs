//! Listening, connecting and disconnecting, on a device that each test has to itself.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use rxe_verbs::cm::{Connection, Listener, Options};
use rxe_verbs::{Access, Cq, Device, ErrorKind, Pd, Qp, QpKind, Request, Result, Status};

const PATIENCE: Duration = Duration::from_secs(60);

struct Site {
    device: Device,
    pd: Pd,
    listener: Listener,
}

impl Site {
    fn new(address: &str) -> Self {
        let device = Device::options().embedded().open().unwrap();
        let (pd, listener) = (device.create_pd().unwrap(), Listener::bind(&device, address));
        Self { device, pd, listener: listener.unwrap() }
    }

    fn address(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// A queue pair with one receive posted.
    fn qp(&self, kind: QpKind) -> (Qp, Cq) {
        let cq = self.device.create_cq(8).unwrap();
        let qp = self.pd.create_qp(kind, &cq).unwrap();
        qp.post_receive(0, self.pd.create_buffer(64).unwrap()).unwrap();
        (qp, cq)
    }

    /// Connects an RC queue pair while `serve` runs.
    fn dial<T>(&self, options: Options, serve: impl FnOnce() -> T) -> (Result<Connection>, T) {
        let (qp, _cq) = self.qp(QpKind::Rc);
        thread::scope(|scope| {
            let client = scope.spawn(|| Connection::connect_with(qp, self.address(), &options));
            let served = serve();
            (client.join().unwrap(), served)
        })
    }

    fn pair(&self, kind: QpKind) -> [(Connection, Cq); 2] {
        let [(active, active_cq), (passive, passive_cq)] = [self.qp(kind), self.qp(kind)];
        thread::scope(|scope| {
            let server = scope.spawn(|| self.listener.accept(passive).unwrap());
            let client = Connection::connect(active, self.address()).unwrap();
            [(client, active_cq), (server.join().unwrap(), passive_cq)]
        })
    }
}

#[test]
fn connected_ends_know_each_other_and_exchange_messages() {
    for (address, kind) in [("127.0.0.1:0", QpKind::Rc), ("0.0.0.0:0", QpKind::Uc)] {
        let [(client, client_cq), (server, server_cq)] = Site::new(address).pair(kind);
        assert_eq!(client.local_addr(), server.peer_addr());
        assert_eq!(client.peer_addr(), server.local_addr());
        for (from, cq) in [(&server, client_cq), (&client, server_cq)] {
            from.post(Request::send(b"hello").unsignaled()).unwrap();
            assert_eq!(&*cq.wait(PATIENCE).unwrap().into_buffer().unwrap(), b"hello");
        }
    }
}

#[test]
fn a_connection_allows_one_sided_operations() {
    let site = Site::new("127.0.0.1:0");
    let [(client, cq), _server] = site.pair(QpKind::Rc);
    let region = site.pd.create_region(8, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
    client.post(Request::write(b"one side", region.remote()).unsignaled()).unwrap();
    client.post(Request::read(site.pd.create_buffer(8).unwrap(), region.remote())).unwrap();
    assert_eq!(&*cq.wait(PATIENCE).unwrap().into_buffer().unwrap(), b"one side");
}

#[test]
fn private_data_travels_with_a_request_a_reply_and_a_refusal() {
    let site = Site::new("127.0.0.1:0");
    let (client, server) = site.dial(Options::default().private_data(*b"knock"), || {
        let request = site.listener.wait(PATIENCE).unwrap();
        request.accept_with(site.qp(QpKind::Rc).0, &Options::default().private_data(*b"enter"))
    });
    assert!(server.unwrap().private_data().starts_with(b"knock\0"));
    assert!(client.unwrap().private_data().starts_with(b"enter\0"));

    let refuse = || site.listener.wait(PATIENCE).unwrap().reject(b"busy").unwrap();
    let error = site.dial(Options::default(), refuse).0.unwrap_err();
    assert!(error.refusal().unwrap().starts_with(b"busy\0"));
}

#[test]
fn a_dropped_connection_wakes_a_peer_that_waits_for_a_message() {
    let [(client, _), (server, cq)] = Site::new("127.0.0.1:0").pair(QpKind::Rc);
    assert!(!server.is_closed());
    drop(client);
    assert_eq!(cq.wait(PATIENCE).unwrap().status, Status::Flushed);
    server.wait_closed(PATIENCE).unwrap();
}

#[test]
fn a_disconnect_is_agreed_to_while_the_peer_does_nothing() {
    let [(client, _), _server] = Site::new("127.0.0.1:0").pair(QpKind::Rc);
    client.disconnect().unwrap();
    client.wait_closed(PATIENCE).unwrap();
}

#[test]
fn a_port_is_in_use_until_its_listener_is_dropped() {
    let site = Site::new("127.0.0.1:0");
    let (address, (qp, _cq)) = (site.address(), site.qp(QpKind::Rc));
    assert_eq!(Listener::bind(&site.device, address).unwrap_err().kind(), ErrorKind::InUse);
    drop(site.listener);
    let error = Connection::connect(qp, address).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("nothing listens on that port"), "{error}");
    Listener::bind(&site.device, address).unwrap();
}

#[test]
fn a_request_that_nobody_answers_times_out() {
    let site = Site::new("127.0.0.1:0");
    let (client, ()) = site.dial(Options::default().timeout(Duration::from_millis(20)), || ());
    assert_eq!(client.unwrap_err().to_string(), format!("no reply from {}", site.address()));
}

#[test]
fn a_queue_pair_of_the_wrong_kind_or_device_refuses_the_request() {
    let (site, elsewhere) = (Site::new("127.0.0.1:0"), Site::new("127.0.0.1:0"));
    for (qp, _cq) in [site.qp(QpKind::Uc), elsewhere.qp(QpKind::Rc)] {
        let (client, server) = site.dial(Options::default(), || site.listener.accept(qp));
        assert_eq!(server.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(client.unwrap_err().kind(), ErrorKind::Refused);
    }
}

#[cfg(feature = "tokio")]
mod tasks {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn one_thread_can_be_both_ends() {
        let (site, options) = (Site::new("127.0.0.1:0"), Options::default());
        let [(active, _), (passive, cq)] = [site.qp(QpKind::Rc), site.qp(QpKind::Rc)];
        let (client, server) =
            tokio::join!(Connection::connect_async(active, site.address(), &options), async {
                site.listener.wait_async().await?.accept_async(passive, &options).await
            },);
        let (client, server) = (client.unwrap(), server.unwrap());
        // A wait that is given up leaves the next one working.
        assert!(timeout(Duration::from_millis(1), cq.wait_async()).await.is_err());
        let (received, ()) = tokio::join!(timeout(PATIENCE, cq.wait_async()), async {
            client.post(Request::send(b"hello").unsignaled()).unwrap();
        });
        assert_eq!(&*received.unwrap().unwrap().into_buffer().unwrap(), b"hello");
        drop(client);
        timeout(PATIENCE, server.wait_closed_async()).await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn tasks_that_share_a_queue_each_get_a_completion() {
        let site = Site::new("127.0.0.1:0");
        let [(client, _), (server, cq)] = site.pair(QpKind::Rc);
        server.post_receive(1, site.pd.create_buffer(64).unwrap()).unwrap();
        let wait = || async { timeout(PATIENCE, cq.wait_async()).await.unwrap().unwrap().id };
        let (first, second, ()) = tokio::join!(wait(), wait(), async {
            for _ in 0..2 {
                client.post(Request::send(b"hello").unsignaled()).unwrap();
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
        assert_eq!(first + second, 1);
    }

    #[tokio::test]
    async fn a_connect_that_is_given_up_is_withdrawn() {
        let site = Site::new("127.0.0.1:0");
        let (options, (qp, _cq)) = (Options::default(), site.qp(QpKind::Rc));
        let request = tokio::select! {
            outcome = Connection::connect_async(qp, site.address(), &options) => panic!("{outcome:?}"),
            request = site.listener.wait_async() => request.unwrap(),
        };
        assert!(request.accept_async(site.qp(QpKind::Rc).0, &options).await.is_err());
    }
}

#[test]
fn a_connection_is_closed_by_the_time_that_its_end_has_flushed_anything() {
    let site = Site::new("127.0.0.1:0");
    for _ in 0..50 {
        let [(client, _), (server, cq)] = site.pair(QpKind::Rc);
        drop(client);
        assert_eq!(cq.wait(PATIENCE).unwrap().status, Status::Flushed);
        assert!(server.is_closed());
    }
}
