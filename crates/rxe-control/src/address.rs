//! Where a daemon listens.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fmt, io};

use nix::unistd::geteuid;
use socket2::SockAddr;

/// The address of a control socket, written `@name` or as a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A name that belongs to the network namespace and vanishes with its socket.
    Abstract(String),
    /// A file.
    Path(PathBuf),
}

impl Address {
    /// The environment variable that overrides where clients look and daemons listen.
    pub const VARIABLE: &str = "RXE_SOCKET";

    /// Where `rxe-daemon` listens by default.
    pub fn service() -> Self {
        Self::Abstract("rxe/daemon".into())
    }

    /// Where this user's private daemon listens by default.
    pub fn private() -> Self {
        Self::Abstract(format!("rxe/private/{}", geteuid()))
    }

    /// The address in `RXE_SOCKET`, if that is set.
    pub fn from_env() -> Option<Self> {
        let value = env::var_os(Self::VARIABLE).filter(|value| !value.is_empty())?;
        value.to_str().map_or(Some(Self::Path(value.clone().into())), |text| text.parse().ok())
    }

    pub(crate) fn to_socket_address(&self) -> io::Result<SockAddr> {
        match self {
            Self::Abstract(name) => SockAddr::unix(format!("\0{name}")),
            Self::Path(path) => SockAddr::unix(path),
        }
    }
}

impl FromStr for Address {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.strip_prefix('@').map_or(Self::Path(text.into()), |n| Self::Abstract(n.into())))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Abstract(name) => write!(f, "@{name}"),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}
