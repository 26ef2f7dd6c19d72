//! Claims a daemon's address.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use nix::fcntl::{Flock, FlockArg};
use socket2::{Domain, Socket, Type};

use crate::{Address, Error};

/// Listens on `address`. Of several processes that try at once, all but one get
/// [`Error::AlreadyRunning`].
pub(super) fn listen(address: &Address) -> Result<UnixListener, Error> {
    let listener = match address {
        Address::Abstract(_) => bind(address),
        Address::Path(path) => bind_file(address, path),
    };
    listener.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => Error::AlreadyRunning(address.clone()),
        _ => Error::io(&format!("listen on {address}"))(error),
    })
}

fn bind(address: &Address) -> io::Result<UnixListener> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&address.to_socket_address()?)?;
    socket.listen(libc::SOMAXCONN)?;
    Ok(OwnedFd::from(socket).into())
}

fn bind_file(address: &Address, path: &Path) -> io::Result<UnixListener> {
    // Without the lock, two starters could each find the file stale and remove the other's.
    let directory = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let _turn = Flock::lock(fs::File::open(directory)?, FlockArg::LockExclusive).ok();
    if let Ok(metadata) = fs::symlink_metadata(path) {
        if !metadata.file_type().is_socket() {
            return Err(io::Error::other("it exists and is not a socket"));
        }
        if UnixStream::connect(path).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    let listener = bind(address)?;
    // Credentials decide who is admitted, as they do for an abstract name.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}
