//! One rsocket, from `rsocket` to `rclose`.

use std::mem;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rxe_sockets::{Datagram, Endpoint, Listener, Ready, Signal, Stack, Stream};

use super::options::Options;
use crate::error::{Error, Result};
use crate::verbs::lock;

pub struct Socket {
    /// Tells it from a later socket with the same descriptor.
    pub serial: u64,
    pub ipv6: bool,
    pub is_stream: bool,
    pub signal: Arc<Signal>,
    state: Mutex<State>,
    pub stack: Arc<Stack>,
}

pub struct State {
    pub role: Role,
    pub options: Options,
    /// Whether a call has yet to say how `rconnect` went.
    pub connecting: bool,
}

#[derive(Default)]
pub enum Role {
    #[default]
    Unbound,
    Bound(Box<Endpoint>),
    Listener(Arc<Listener>),
    Stream(Arc<Stream>),
    Datagram(Arc<Datagram>),
    Closed,
}

/// What data passes through.
pub enum Carrier {
    Stream(Arc<Stream>),
    Datagram(Arc<Datagram>),
}

impl Socket {
    pub fn new(stack: Arc<Stack>, ipv6: bool, is_stream: bool, options: Options) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let state = Mutex::new(State { role: Role::Unbound, options, connecting: false });
        let (serial, signal) = (SERIALS.fetch_add(1, Relaxed), Arc::default());
        Self { serial, ipv6, is_stream, signal, state, stack }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn bind(&self, state: &mut State, address: SocketAddr) -> Result {
        if !matches!(state.role, Role::Unbound) {
            return Err(Error::quiet(libc::EINVAL));
        }
        let (settings, signal) = (state.options.settings, Arc::clone(&self.signal));
        state.role = match self.is_stream {
            true => Role::Bound(Endpoint::bound(&self.stack, address, &settings)?.into()),
            false => Role::Datagram(Datagram::bind(&self.stack, address, settings, signal)?),
        };
        Ok(())
    }

    pub fn listen(&self, backlog: usize) -> Result {
        let mut state = self.state();
        if !self.is_stream {
            return Err(Error::quiet(libc::EOPNOTSUPP));
        }
        self.bind_somewhere(&mut state)?;
        let listener = match mem::take(&mut state.role) {
            Role::Bound(at) => {
                at.listen(backlog, state.options.settings, Arc::clone(&self.signal))?
            }
            Role::Listener(listener) => listener,
            other => {
                state.role = other;
                return Err(Error::quiet(libc::EINVAL));
            }
        };
        state.role = Role::Listener(listener);
        Ok(())
    }

    pub fn accept(&self) -> Result<Self> {
        let state = self.state();
        let Role::Listener(listener) = &state.role else { return Err(Error::quiet(libc::EINVAL)) };
        let stream = listener.accept()?;
        let options = Options { nonblocking: false, ..state.options };
        let mut socket = Self::new(Arc::clone(&self.stack), self.ipv6, true, options);
        socket.signal = Arc::clone(stream.signal());
        socket.state().role = Role::Stream(stream);
        Ok(socket)
    }

    /// Begins to connect a stream, unless it has begun, and says whether it has begun only now.
    pub fn connect(&self, peer: SocketAddr) -> Result<bool> {
        let mut state = self.state();
        let endpoint = match mem::take(&mut state.role) {
            Role::Unbound => Endpoint::new(&self.stack)?,
            Role::Bound(endpoint) => *endpoint,
            other => {
                state.role = other;
                return if state.connecting { Ok(false) } else { Err(Error::quiet(libc::EISCONN)) };
            }
        };
        let stream = endpoint.connect(peer, state.options.settings, Arc::clone(&self.signal))?;
        (state.role, state.connecting) = (Role::Stream(stream), true);
        state.options.error_reported = false;
        Ok(true)
    }

    /// How connecting has gone. After a failure the socket can connect again.
    pub fn connected(&self) -> Result {
        let mut state = self.state();
        let Role::Stream(stream) = &state.role else {
            return Err(Error::quiet(libc::ECONNABORTED));
        };
        let outcome = stream.connected();
        match &outcome {
            Err(error) if error.would_block() => {}
            Err(_) => (state.role, state.connecting) = (Role::Unbound, false),
            Ok(()) => state.connecting = false,
        }
        Ok(outcome?)
    }

    /// A datagram socket takes a port if it has none.
    pub fn carrier(&self) -> Result<Carrier> {
        let mut state = self.state();
        if !self.is_stream {
            self.bind_somewhere(&mut state)?;
        }
        match &state.role {
            Role::Stream(stream) => Ok(Carrier::Stream(Arc::clone(stream))),
            Role::Datagram(datagram) => Ok(Carrier::Datagram(Arc::clone(datagram))),
            Role::Closed => Err(Error::quiet(libc::EBADF)),
            _ => Err(Error::quiet(libc::ENOTCONN)),
        }
    }

    pub fn stream(&self) -> Result<Arc<Stream>> {
        match self.carrier()? {
            Carrier::Stream(stream) => Ok(stream),
            Carrier::Datagram(_) => Err(Error::quiet(libc::EOPNOTSUPP)),
        }
    }

    pub fn local_addr(&self) -> Result<SocketAddr> {
        let address = match &self.state().role {
            Role::Unbound | Role::Closed => None,
            Role::Bound(endpoint) => endpoint.local_addr(),
            Role::Listener(listener) => Some(listener.local_addr()),
            Role::Stream(stream) => Some(stream.local_addr()),
            Role::Datagram(datagram) => Some(datagram.local_addr()?),
        };
        Ok(address.unwrap_or(self.anywhere()))
    }

    pub fn peer_addr(&self) -> Result<SocketAddr> {
        match &self.state().role {
            Role::Stream(stream) if stream.connected().is_ok() => Ok(stream.peer_addr()),
            Role::Datagram(datagram) => Ok(datagram.peer_addr()?),
            _ => Err(Error::quiet(libc::ENOTCONN)),
        }
    }

    pub fn is_open(&self) -> bool {
        self.stack.check_process().is_ok() && !matches!(self.state().role, Role::Closed)
    }

    pub fn ready(&self) -> Ready {
        if self.stack.check_process().is_err() {
            return Ready::all();
        }
        match &self.state().role {
            Role::Unbound if !self.is_stream => Ready::WRITE,
            Role::Unbound | Role::Bound(_) | Role::Closed => Ready::WRITE | Ready::HANG_UP,
            Role::Listener(listener) => listener.ready(),
            Role::Stream(stream) => stream.ready(),
            Role::Datagram(datagram) => datagram.ready(),
        }
    }

    pub fn close(&self) {
        let mut state = self.state();
        let (role, linger) = (mem::replace(&mut state.role, Role::Closed), state.options.linger());
        drop(state);
        match role {
            Role::Listener(listener) => listener.close(),
            Role::Stream(stream) => stream.close(linger),
            Role::Datagram(datagram) => datagram.close(),
            _ => {}
        }
        self.signal.raise();
    }

    /// Its stream, if that should be ended in good order as the process exits.
    pub fn parting(&self) -> Option<Arc<Stream>> {
        self.stack.check_process().ok()?;
        let state = self.state.try_lock().ok()?;
        let Role::Stream(stream) = &state.role else { return None };
        (!state.options.linger().is_zero()).then(|| Arc::clone(stream))
    }

    fn bind_somewhere(&self, state: &mut State) -> Result {
        if matches!(state.role, Role::Unbound) { self.bind(state, self.anywhere()) } else { Ok(()) }
    }

    fn anywhere(&self) -> SocketAddr {
        if self.ipv6 {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        }
    }
}
