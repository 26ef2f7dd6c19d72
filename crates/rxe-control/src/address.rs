//! Where a daemon listens.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fmt, fs, io};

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
    /// The environment variable in which `rxe run` names the private daemon that it chose.
    pub const PRIVATE_VARIABLE: &str = "RXE_PRIVATE";

    /// Where `rxe-daemon` listens by default.
    pub fn service() -> Self {
        Self::Abstract("rxe/daemon".into())
    }

    /// Where this user's private daemon listens by default.
    pub fn private() -> Self {
        Self::Abstract(format!("rxe/private/{}", geteuid()))
    }

    /// Where this user's private daemon for this PID namespace listens, if the one at
    /// [`Address::private`] would not do.
    pub fn second_private() -> Self {
        let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino());
        Self::Abstract(format!("rxe/private/{}/{namespace}", geteuid()))
    }

    /// Where to look for a private daemon, in order.
    pub fn all_private() -> Vec<Self> {
        let usual = [Self::second_private(), Self::private()];
        let chosen = Self::in_variable(Self::PRIVATE_VARIABLE);
        let others = usual.into_iter().filter(|address| Some(address) != chosen.as_ref());
        chosen.clone().into_iter().chain(others).collect()
    }

    /// The address in `RXE_SOCKET`, if that is set.
    pub fn from_env() -> Option<Self> {
        Self::in_variable(Self::VARIABLE)
    }

    fn in_variable(name: &str) -> Option<Self> {
        let value = env::var_os(name).filter(|value| !value.is_empty())?;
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
