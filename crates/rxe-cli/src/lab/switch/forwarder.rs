//! Moves frames from the taps, along the lines, and into the taps again.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::prctl;
use nix::sys::time::TimeSpec;

use super::Options;
use super::capture::Capture;
use super::line::Line;
use crate::lab::failure::Step;
use crate::lab::host::{Host, MAX_HOSTS};

const LARGEST_FRAME: usize = 1 << 16;
/// How many frames one host may send or receive before the next has its turn.
const TURN: usize = 64;

struct Port {
    mac: [u8; 6],
    tap: File,
    line: Line,
}

pub struct Forwarder {
    ports: Vec<Port>,
    loss: f64,
    /// Forwarding goes on after a capture has failed.
    capture: io::Result<Option<Capture>>,
}

impl Forwarder {
    pub fn new(taps: Vec<File>, options: &Options, capture: Option<Capture>) -> Self {
        let line = || Line::new(options.delay.unwrap_or_default(), options.rate, Instant::now());
        let port = |(host, tap): (Host, _)| Port { mac: host.mac(), tap, line: line() };
        let ports = Host::all(MAX_HOSTS).zip(taps).map(port).collect();
        Self { ports, loss: options.loss.unwrap_or_default(), capture: Ok(capture) }
    }

    /// Forwards until the other end of `stop` is closed.
    pub fn run(mut self, stop: &PipeReader) -> io::Result<()> {
        // By default a timer may be 50 µs late.
        prctl::set_timerslack(1000)?;
        let taps = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for (index, port) in (0..).zip(&self.ports) {
            taps.add(&port.tap, EpollEvent::new(EpollFlags::EPOLLIN, index))?;
        }
        let (room, events) = (&mut [0; LARGEST_FRAME], &mut [EpollEvent::empty(); MAX_HOSTS as _]);
        while self.wait(&taps, stop)? {
            let ready = taps.wait(events, EpollTimeout::ZERO).unwrap_or(0);
            for from in events[..ready].iter().map(|event| event.data() as usize) {
                // A host may delete its interface.
                if self.take(from, room).is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
                    taps.delete(&self.ports[from].tap)?;
                }
            }
            // Whatever a host has received is in the file, even if the lab is then killed.
            self.with_capture(Capture::flush);
            self.deliver(room);
        }
        self.capture.map(drop).trying_to("write the whole capture")
    }

    /// Sleeps until there is work, more exactly than `epoll` can. False means that it is to stop.
    fn wait(&self, taps: &Epoll, stop: &PipeReader) -> io::Result<bool> {
        let next = self.ports.iter().filter_map(|port| port.line.next_arrival()).min();
        let limit = next.map(|at| TimeSpec::from(at.saturating_duration_since(Instant::now())));
        let mut sources =
            [stop.as_fd(), taps.0.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match ppoll(&mut sources, limit, None) {
            Ok(_) | Err(nix::Error::EINTR) => Ok(sources[0].any() != Some(true)),
            Err(error) => Err(error.into()),
        }
    }

    fn take(&mut self, from: usize, room: &mut [u8]) -> io::Result<()> {
        for _ in 0..TURN {
            let len = self.ports[from].tap.read(room)?;
            let (frame, now) = (&room[..len], Instant::now());
            self.with_capture(|capture| capture.record(frame));
            // A frame for a group, or for an address that no host began with, goes to all the others.
            let only = self.ports.iter().position(|port| frame.starts_with(&port.mac));
            for (to, port) in self.ports.iter_mut().enumerate() {
                let is_meant = to != from && only.is_none_or(|only| only == to);
                if is_meant && (fastrand::f64() >= self.loss || finds_neighbours(frame)) {
                    port.line.push(frame, now);
                }
            }
        }
        Ok(())
    }

    fn deliver(&mut self, room: &mut [u8]) {
        let now = Instant::now();
        for Port { tap, line, .. } in &mut self.ports {
            for _ in 0..2 * TURN {
                let Some(frame) = line.pop(now, room) else { break };
                // This fails while the interface is down, as a cable would.
                _ = tap.write(frame);
            }
        }
    }

    fn with_capture(&mut self, write: impl FnOnce(&mut Capture) -> io::Result<()>) {
        if let Ok(Some(capture)) = &mut self.capture
            && let Err(error) = write(capture)
        {
            self.capture = Err(error);
        }
    }
}

/// ARP and ICMPv6 are never lost: the kernel asks again only after a second, by when most queue
/// pairs have given up.
fn finds_neighbours(frame: &[u8]) -> bool {
    matches!(frame.get(12..), Some([0x08, 0x06, ..] | [0x86, 0xdd, _, _, _, _, _, _, 58, ..]))
}
