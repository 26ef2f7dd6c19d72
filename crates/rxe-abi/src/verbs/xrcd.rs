//! XRC domains. A domain belongs to one process, whose engine alone can reach its queues.

use std::ffi::c_int;
use std::fs::File;
use std::io::ErrorKind;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, Mutex, Weak};

use super::watched::Watched;
use super::{Context, lock};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, offered, required};
use crate::explain::explain;
use crate::handle::{Handle, Visible, object};
use crate::sys::*;

pub(super) const NOT_SHARED: &str = "an XRC domain cannot be shared with another process";

/// The domains that files name.
static NAMED: Mutex<Vec<(String, Weak<Domain>)>> = Mutex::new(Vec::new());

#[repr(C)]
pub struct Xrcd {
    c: Visible<ibv_xrcd>,
    pub(super) domain: Arc<Domain>,
    pub(super) context: Arc<Context>,
}
object!(Xrcd, ibv_xrcd);

impl Xrcd {
    /// A new domain, which no file names.
    pub fn unnamed(context: Handle<ibv_context>) -> Result<Self> {
        Self::new(context, Domain::new(context.get()?, None)?)
    }

    fn new(context: Handle<ibv_context>, domain: Arc<Domain>) -> Result<Self> {
        Ok(Self { c: Visible::new(ibv_xrcd { context }), domain, context: context.share()? })
    }
}

/// What the handles to one domain share.
pub(super) struct Domain {
    pub(super) inner: rxe_runtime::Xrcd,
    /// Its receiving queue pairs, for `ibv_open_qp`.
    pub(super) qps: Mutex<Vec<Weak<Watched<rxe_runtime::Qp>>>>,
    context: rxe_runtime::Context,
    /// An abstract socket name, by which other processes learn that the file is taken.
    _claim: Option<UnixDatagram>,
}

impl Domain {
    fn new(context: &Context, claim: Option<UnixDatagram>) -> Result<Arc<Self>> {
        let (inner, context) = (context.inner.alloc_xrcd()?, context.inner.clone());
        Ok(Arc::new(Self { inner, qps: Mutex::default(), context, _claim: claim }))
    }

    fn named_by(file: &File, context: &Context, flags: c_int) -> Result<Arc<Self>> {
        let (file, device) = (file.metadata()?, context.inner.info()?.name);
        let name = format!("rxe-xrcd/{device}/{:x}/{:x}", file.dev(), file.ino());
        let mut named = lock(&NAMED);
        named.retain(|(_, domain)| domain.strong_count() > 0);
        let ours = (named.iter().filter(|(known, _)| *known == name)).find_map(|(_, domain)| {
            domain.upgrade().filter(|it| it.context.check_process().is_ok())
        });
        let exists = || Error::quiet(libc::EEXIST);
        if let Some(domain) = ours {
            return if flags & libc::O_EXCL == 0 { Ok(domain) } else { Err(exists()) };
        }

        let creates = flags & libc::O_CREAT != 0;
        let claim = match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?) {
            Ok(claim) if creates => Some(claim),
            Ok(_) => return Err(Error::quiet(libc::ENOENT)),
            Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(error.into()),
            Err(_) if flags & libc::O_EXCL != 0 => return Err(exists()),
            Err(_) if !creates => return Err(Error::new(libc::EOPNOTSUPP, NOT_SHARED)),
            // Both ends of ibv_xsrq_pingpong name one file, and need nothing of each other's.
            Err(_) => {
                explain(format_args!("ibv_open_xrcd: {NOT_SHARED}, so this one gets its own"));
                None
            }
        };
        let domain = Self::new(context, claim)?;
        named.push((name, Arc::downgrade(&domain)));
        Ok(domain)
    }
}

pub unsafe extern "C" fn open_xrcd(
    context: Handle<ibv_context>,
    wanted: Option<&ibv_xrcd_init_attr>,
) -> Handle<ibv_xrcd> {
    const BOTH: u32 = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    call::null("ibv_open_xrcd", || {
        checking::limits::feature(rxe_check::Limit::Capabilities, "XRC", IBV_DEVICE_XRC)?;
        let &ibv_xrcd_init_attr { comp_mask, fd, oflags } = required(wanted, "xrcd_init_attr")?;
        offered(comp_mask, BOTH)?;
        rxe_runtime::Error::unless_room(0, "an XRC domain")?;
        let domain = match fd {
            _ if comp_mask != BOTH => return Err(Error::invalid("comp_mask lacks fd or oflags")),
            -1 => Domain::new(context.get()?, None)?,
            ..-1 => return Err(Error::quiet(libc::EBADF)),
            _ => {
                // Closing even a duplicate would release the program's locks on the file.
                // SAFETY: the program keeps its descriptor open, and it is not closed here.
                let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
                Domain::named_by(&file, context.get()?, oflags)?
            }
        };
        Xrcd::new(context, domain).map(Handle::new)
    })
}

pub extern "C" fn close_xrcd(xrcd: Handle<ibv_xrcd>) -> c_int {
    call::errno("ibv_close_xrcd", || xrcd.destroy())
}
