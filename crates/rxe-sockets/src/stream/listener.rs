//! A stream socket that takes connections.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use nix::errno::Errno;
use rxe_runtime::cm::{Event, Id};

use super::{Endpoint, Stream};
use crate::stack::{Attended, Ticket};
use crate::{Error, Ready, Result, Settings, Signal, lock};

/// Each connection that is completed ahead of the program has its buffers already.
const MAX_BACKLOG: usize = 128;

/// A listening socket.
pub struct Listener {
    state: Mutex<State>,
    signal: Arc<Signal>,
    local: SocketAddr,
    ticket: Ticket,
}

struct State {
    id: Result<Id>,
    settings: Settings,
    backlog: usize,
    /// Requests that there was no room for. The control plane counts them as unread.
    unanswered: VecDeque<Event>,
    /// Connections in the making.
    answered: Vec<Arc<Stream>>,
    complete: VecDeque<Arc<Stream>>,
}

impl Endpoint {
    /// Listens, and completes up to `backlog` connections ahead of the program.
    pub fn listen(
        self,
        backlog: usize,
        settings: Settings,
        signal: Arc<Signal>,
    ) -> Result<Arc<Listener>> {
        Listener::start(self, backlog, settings.fitted(), signal)
    }
}

impl Listener {
    pub(crate) fn start(
        Endpoint { id, stack }: Endpoint,
        backlog: usize,
        settings: Settings,
        signal: Arc<Signal>,
    ) -> Result<Arc<Self>> {
        let local = id.addresses()?.local.ok_or(Errno::EDESTADDRREQ)?;
        let (backlog, ticket) = (backlog.clamp(1, MAX_BACKLOG), Ticket::new(&stack));
        let (unanswered, answered, complete) = Default::default();
        let state = State { id: Ok(id), settings, backlog, unanswered, answered, complete };
        let listener = Arc::new(Self { state: state.into(), signal, local, ticket });
        listener.ticket.present(Arc::downgrade(&listener) as _);
        let state = listener.state()?;
        listener.ticket.follow(state.id()?)?;
        state.id()?.listen(0)?;
        drop(state);
        Ok(listener)
    }

    /// What tells of new connections.
    pub fn signal(&self) -> &Arc<Signal> {
        &self.signal
    }

    /// The address and port that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Changes the settings of the connections that are still to come.
    pub fn configure(&self, settings: Settings) -> Result {
        self.state().map(|mut state| state.settings = settings.fitted())
    }

    /// What would not block.
    pub fn ready(&self) -> Ready {
        match self.state() {
            Ok(state) if state.id.is_ok() && state.complete.is_empty() => Ready::empty(),
            Ok(state) if state.id.is_ok() => Ready::READ,
            _ => Ready::READ | Ready::HANG_UP,
        }
    }

    /// Takes the oldest connection.
    pub fn accept(self: &Arc<Self>) -> Result<Arc<Stream>> {
        let mut state = self.state()?;
        state.id()?;
        let stream = state.complete.pop_front().ok_or(Error::WOULD_BLOCK)?;
        self.answer(&mut state);
        Ok(stream)
    }

    /// Gives the port up, and ends the connections that were not taken.
    pub fn close(&self) {
        self.end(Errno::EINVAL.into());
    }

    /// Hears that the handshake of one of its connections is over.
    fn settled(self: &Arc<Self>, stream: &Arc<Stream>, established: bool) {
        let mut state = lock(&self.state);
        if let Some(place) = state.answered.iter().position(|it| Arc::ptr_eq(it, stream)) {
            let stream = state.answered.swap_remove(place);
            state.complete.extend(established.then_some(stream));
            self.answer(&mut state);
            self.signal.raise();
        }
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        self.ticket.stack.check_process().map(|()| lock(&self.state))
    }

    fn end(&self, why: Error) {
        if let Ok(mut state) = self.state() {
            state.id = Err(why);
            (state.unanswered, state.answered, state.complete) = Default::default();
            self.signal.raise();
        }
    }

    /// Answers the requests that there is room for. One that cannot be served is dropped, which
    /// refuses it.
    fn answer(self: &Arc<Self>, state: &mut State) {
        while state.answered.len() + state.complete.len() < state.backlog
            && let (Some(event), Ok(id)) = (state.unanswered.pop_front(), &state.id)
        {
            if let Ok(Event::Requested(id)) = id.absorb(event, None) {
                let endpoint = Endpoint { id: *id, stack: Arc::clone(&self.ticket.stack) };
                let this = Arc::downgrade(self);
                let on_settled = Box::new(move |stream: &Arc<Stream>, established| {
                    this.upgrade().inspect(|this| this.settled(stream, established));
                });
                let stream = Stream::accept(endpoint, &state.settings, on_settled);
                state.answered.extend(stream);
            }
        }
    }
}

impl State {
    fn id(&self) -> Result<&Id> {
        self.id.as_ref().map_err(Error::clone)
    }
}

impl Attended for Listener {
    fn event(self: Arc<Self>, event: Event) {
        if !matches!(event, Event::Requested(_)) {
            return self.end(rxe_runtime::Error::DeviceLost.into());
        }
        let mut state = lock(&self.state);
        if state.id.is_ok() {
            state.unanswered.push_back(event);
            self.answer(&mut state);
        }
    }
}
