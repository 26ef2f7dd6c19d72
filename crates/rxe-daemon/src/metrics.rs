//! Prometheus metrics over HTTP.

use std::net::SocketAddr;
use std::time::Duration;
use std::{future, io};

use prometheus_client::metrics::counter::Counter as Total;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use rxe_control::plane::Handle;
use rxe_control::status::{DeviceStatus, Status};
use rxe_core::counters::Counter;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_LEN: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByDevice<M> = Family<[(&'static str, String); 1], M>;

/// Takes the metrics port.
pub fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = std::net::TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    });
    listener.map_err(|e| format!("cannot serve metrics on {address}: {e}: change --metrics"))
}

/// Answers scrapes for ever.
pub async fn serve(listener: Option<TcpListener>, service: Handle) {
    let Some(listener) = listener else { return future::pending().await };
    let mut scrapes = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if scrapes.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    scrapes.spawn_local(timeout(PATIENCE, answer(stream, service.clone())));
                }
                // Most likely there are no descriptors to spare, and trying at once would spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(_) = scrapes.join_next() => {}
        }
    }
}

async fn answer(mut stream: TcpStream, service: Handle) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_LEN)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection and lose the response.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let mut words = request.split([' ', '?']);
    let method = words.next();
    let (code, kind, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics")) => {
            ("200 OK", OPEN_METRICS, render(&service.summary()).map_err(io::Error::other)?)
        }
        _ => ("404 Not Found", "text/plain", "Try GET /metrics\n".into()),
    };
    let (len, body) = (body.len(), if method == Some("HEAD") { "" } else { &body });
    let head = format!("Content-Type: {kind}\r\nContent-Length: {len}\r\nConnection: close");
    stream.write_all(format!("HTTP/1.1 {code}\r\n{head}\r\n\r\n{body}").as_bytes()).await
}

fn render(status: &Status) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("rxe");
    let label = |device: &DeviceStatus| [("device", device.info.name.clone())];
    registry.register(
        "clients",
        "Connected processes",
        ConstGauge::new(status.clients.len() as i64),
    );

    let mut gauge = |name, help, value: fn(&DeviceStatus) -> u32| {
        let family = ByDevice::<Gauge>::default();
        for device in &status.devices {
            family.get_or_create(&label(device)).set(value(device).into());
        }
        registry.register(name, help, family);
    };
    gauge("port_up", "Whether the device's interface is up", |d| d.info.up.into());
    gauge("port_mtu_bytes", "The device's largest path MTU", |d| d.info.mtu().bytes());
    gauge("receive_sockets", "Receive sockets lent to clients", |d| d.shards);

    for &counter in Counter::ALL {
        let family = ByDevice::<Total>::default();
        for device in &status.devices {
            family.get_or_create(&label(device)).inc_by(device.counters.get(counter));
        }
        registry.register(counter.name(), counter.help().trim_end_matches('.'), family);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}
