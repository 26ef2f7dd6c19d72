//! The end that does as it is asked.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rxe_verbs::Request;

use super::end::{End, RECEIVE_DEPTH};
use super::link::{Hello, Link, Order, VERSION, Welcome};
use super::report::Report;
use super::{Error, MAX_SIZE, Result, verify};
use crate::carrier::Choice;

/// Reads the client's first message. Nothing is opened for a stranger.
pub(super) fn greet(link: &mut Link) -> Result<Hello> {
    let checked = link.receive().and_then(|hello: Hello| match hello {
        Hello { version: VERSION, size: 1..=MAX_SIZE, .. } => Ok(hello),
        _ => Err(Error::Peer("the two ends are different versions of rxe".into())),
    });
    checked.inspect_err(|error| link.give_up(error))
}

pub(super) fn serve(mut link: Link, hello: Hello) -> Result<Report> {
    obey(&mut link, &hello).inspect_err(|error| link.give_up(error))
}

fn obey(link: &mut Link, hello: &Hello) -> Result<Report> {
    let end = End::open(link.local_address(), hello.size, Choice::Auto)?;
    end.connect(&hello.endpoint)?;
    let (endpoint, remote) = (end.qp.endpoint().to_string(), end.region.remote());
    link.send(Welcome { endpoint, address: remote.address, rkey: remote.rkey.0 })?;
    loop {
        match link.receive()? {
            Order::Fill(seed) => verify::fill(&end.region, seed)?,
            Order::Check(seed) => verify::check(&end.region, seed)?,
            Order::CheckWord(word) => {
                verify::same("the atomic word", end.region.atomic(0)?.load(SeqCst), word)?
            }
            Order::Receive => receive_pieces(&end, link)?,
            Order::Poll => {
                echo(&end, link)?;
                continue;
            }
            Order::Finish(report) => return Ok(report),
        }
        link.send(())?;
    }
}

fn receive_pieces(end: &End, link: &mut Link) -> Result<()> {
    let pieces = || verify::pieces(end.region.len(), end.size);
    let mut unposted = pieces();
    let mut post = |count| -> Result<()> {
        unposted
            .by_ref()
            .take(count)
            .try_for_each(|piece| Ok(end.qp.post_receive(0, end.region.span(piece)?)?))
    };
    post(RECEIVE_DEPTH as usize)?;
    for piece in pieces() {
        let received = end.next(link)?;
        verify::same("a message's length", received.len as u64, piece.len() as u64)?;
        post(1)?;
    }
    Ok(())
}

fn echo(end: &End, link: &mut Link) -> Result<()> {
    let anywhere = end.region.span(..)?;
    (0..RECEIVE_DEPTH).try_for_each(|_| end.qp.post_receive(0, anywhere))?;
    link.send(())?;
    // One-sided work completes nothing here, however long it goes on.
    while let Some(done) = end.poll(link, Duration::MAX)? {
        if done.immediate.is_some() {
            end.qp.post(Request::send(end.region.span(..done.len)?))?;
        }
        if done.kind.is_receive() {
            end.qp.post_receive(0, anywhere)?;
        }
    }
    Ok(())
}
