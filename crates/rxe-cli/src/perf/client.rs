//! The end that leads: first it checks each operation's data, and then it times each.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use rxe_verbs::{Remote, Request, Rkey, Span};

use super::end::{End, SEND_DEPTH};
use super::link::{Hello, Link, Order, VERSION, Welcome};
use super::progress::Progress;
use super::report::{Latency, Measured, Operation, Report};
use super::{Result, verify};
use crate::carrier::{Carrier, Choice};

/// The length of the messages that measure rate and latency.
const SMALL: usize = 64;
const WORD: usize = size_of::<u64>();
const ATOMICS_CHECKED: usize = 1024;

pub(super) fn run(mut link: Link, size: usize, each: Duration, carrier: Choice) -> Result<Report> {
    lead(&mut link, size, each, carrier).inspect_err(|error| link.give_up(error))
}

fn lead(link: &mut Link, size: usize, each: Duration, carrier: Choice) -> Result<Report> {
    let end = End::open(link.local_address(), size, carrier)?;
    link.send(Hello { version: VERSION, size, endpoint: end.qp.endpoint().to_string() })?;
    let Welcome { endpoint, address, rkey } = link.receive()?;
    let mtu = end.connect(&endpoint)?.bytes();
    let mut client = Client { end: &end, link, remote: Remote { address, rkey: Rkey(rkey) }, each };

    let mut progress = Progress::new(2 * Operation::ALL.len());
    let mut checked = Vec::new();
    for operation in Operation::ALL {
        progress.step(format_args!("checking {operation}"));
        checked.push((operation, client.check(operation)?));
    }
    client.order(Order::Poll)?;
    let mut results = Vec::new();
    for (operation, verified_bytes) in checked {
        progress.step(format_args!("measuring {operation}"));
        let small = if operation.is_atomic() { WORD } else { SMALL };
        let bulk = (!operation.is_atomic()).then(|| client.rate(operation, size)).transpose()?;
        results.push(Measured {
            operation,
            verified_bytes,
            gigabits_per_second: bulk.map(|rate| rate * size as f64 * 8e-9),
            messages_per_second: client.rate(operation, small)?,
            round_trip_microseconds: client.latency(operation, small)?,
        });
    }
    let report = Report {
        device: end.device.name.clone(),
        netdev: end.device.netdev.clone(),
        client: end.qp.endpoint().gid.ip(),
        server: endpoint.parse::<rxe_verbs::Endpoint>()?.gid.ip(),
        carrier: Carrier::new(end.qp.uses_shared_memory()?),
        mtu,
        large_message_bytes: size,
        small_message_bytes: SMALL,
        results,
    };
    link.send(Order::Finish(report.clone())).map(|()| report)
}

struct Client<'a> {
    end: &'a End,
    link: &'a mut Link,
    remote: Remote,
    each: Duration,
}

impl Client<'_> {
    fn order(&mut self, order: Order) -> Result<()> {
        self.link.send(order).and_then(|()| self.link.receive())
    }

    /// Returns how many bytes it compared. The server sleeps through the one-sided operations.
    fn check(&mut self, operation: Operation) -> Result<usize> {
        if operation.is_atomic() {
            return self.check_atomic(operation);
        }
        // Each operation has a pattern of its own, so that none can pass on what another left.
        let (region, remote, seed) = (&self.end.region, self.remote, operation as u64);
        match operation {
            Operation::Read => self.order(Order::Fill(seed))?,
            _ => verify::fill(region, seed)?,
        }
        if operation == Operation::Send {
            self.link.send(Order::Receive)?;
        }
        self.post_all(verify::pieces(region.len(), self.end.size).map(|piece| {
            Ok(request(operation, region.span(piece.clone())?, remote.offset(piece.start as u64)))
        }))?;
        if operation == Operation::Send {
            self.link.receive::<()>()?;
        }
        match operation {
            Operation::Read => verify::check(region, seed)?,
            _ => self.order(Order::Check(seed))?,
        }
        Ok(region.len())
    }

    /// Every third compare-and-swap is meant to miss.
    fn check_atomic(&mut self, operation: Operation) -> Result<usize> {
        let (region, remote) = (&self.end.region, self.remote);
        self.post_all([Ok(Request::fetch_add(region.span(..WORD)?, remote, 0))].into_iter())?;
        let fetched = |index: usize| -> Result<u64> {
            let mut old = [0; WORD];
            region.read(index * WORD, &mut old)?;
            Ok(u64::from_ne_bytes(old))
        };
        let (mut word, mut expected) = (fetched(0)?, Vec::new());
        let operands = verify::words(operation as u64).take(ATOMICS_CHECKED).enumerate();
        self.post_all(operands.map(|(index, operand)| {
            let (old, before) = (region.span(index * WORD..(index + 1) * WORD)?, word);
            expected.push(before);
            let request;
            (request, word) = match operation {
                Operation::FetchAdd => {
                    (Request::fetch_add(old, remote, operand), before.wrapping_add(operand))
                }
                _ if index % 3 == 2 => {
                    (Request::compare_swap(old, remote, !before, operand), before)
                }
                _ => (Request::compare_swap(old, remote, before, operand), operand),
            };
            Ok(request)
        }))?;
        for (index, &expected) in expected.iter().enumerate() {
            verify::same("an atomic's old value", fetched(index)?, expected)?;
        }
        self.order(Order::CheckWord(word)).map(|()| ATOMICS_CHECKED * WORD)
    }

    /// Runs requests to their end, with many under way at once.
    fn post_all(&mut self, requests: impl Iterator<Item = Result<Request<'static>>>) -> Result<()> {
        let mut outstanding = 0;
        for request in requests {
            if outstanding == SEND_DEPTH {
                outstanding -= self.end.next(self.link).map(|_| 1)?;
            }
            self.end.qp.post(request?)?;
            outstanding += 1;
        }
        (0..outstanding).try_for_each(|_| self.end.next(self.link).map(drop))
    }

    /// Messages a second, posted in lists of which only the last is signalled.
    fn rate(&mut self, operation: Operation, size: usize) -> Result<f64> {
        const LISTS: usize = 4;
        let list = ((1 << 20) / size).clamp(1, SEND_DEPTH as usize / LISTS);
        let (span, remote) = (self.end.region.span(..size)?, self.remote);
        let (began, mut posted, mut finished) = (Instant::now(), 0, 0);
        loop {
            while posted == 0 || posted < finished + LISTS && began.elapsed() < self.each {
                let unsignaled = (1..list).map(|_| request(operation, span, remote).unsignaled());
                self.end.qp.post_all(unsignaled.chain([request(operation, span, remote)]))?;
                posted += 1;
            }
            finished += self.end.next(self.link).map(|_| 1)?;
            if finished == posted && began.elapsed() >= self.each {
                return Ok(finished as f64 * list as f64 / began.elapsed().as_secs_f64());
            }
        }
    }

    /// The time from a post to its completion, or for a SEND to its echo.
    fn latency(&mut self, operation: Operation, size: usize) -> Result<Latency> {
        let (span, echoes) = (self.end.region.span(..size)?, operation == Operation::Send);
        let mut nanoseconds = Histogram::<u64>::new(3).expect("three digits are within range");
        let (end, mut sending) = (Instant::now() + self.each, 0);
        while nanoseconds.is_empty() || Instant::now() < end {
            let mut request = request(operation, span, self.remote);
            if echoes {
                self.end.qp.post_receive(0, span)?;
                request = request.immediate(0);
            }
            let began = Instant::now();
            self.end.qp.post(request)?;
            sending += 1;
            loop {
                let received = self.end.next(self.link)?.kind.is_receive();
                sending -= u32::from(!received);
                if received == echoes {
                    break;
                }
            }
            // The histogram grows to hold any value.
            _ = nanoseconds.record(began.elapsed().as_nanos() as u64);
        }
        (0..sending).try_for_each(|_| self.end.next(self.link).map(drop))?;
        let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3;
        Ok(Latency {
            samples: nanoseconds.len(),
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

fn request(operation: Operation, local: Span, remote: Remote) -> Request<'static> {
    match operation {
        Operation::Send => Request::send(local),
        Operation::Write => Request::write(local, remote),
        Operation::Read => Request::read(local, remote),
        Operation::FetchAdd => Request::fetch_add(local, remote, 1),
        Operation::CompareSwap => Request::compare_swap(local, remote, 0, 1),
    }
}
