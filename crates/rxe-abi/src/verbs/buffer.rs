//! Buffers from `ibv_alloc_buf`, which are ordinary pages here.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, object};
use crate::sys::{ibv_buf, ibv_pd};

/// Its regions keep it mapped, even after the program has freed it.
pub struct Buffer {
    address: usize,
    length: usize,
    /// The address of the domain that it was allocated from.
    pd: usize,
}
object!(Buffer, ibv_buf);

/// A reference for a region, if that lies in the buffer and belongs to its domain.
pub(super) fn backing(
    buffer: Handle<ibv_buf>,
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
) -> Result<Arc<Buffer>> {
    let buffer = buffer.share()?;
    let end = addr.addr().checked_sub(buffer.address).and_then(|offset| offset.checked_add(length));
    if pd.address() != buffer.pd || end.is_none_or(|end| end > buffer.length) {
        return Err(Error::invalid("the region is outside the buffer, or in another domain"));
    }
    Ok(buffer)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is this buffer's, and neither the program nor a region has it now.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), self.length) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_buf(
    pd: Handle<ibv_pd>,
    length: usize,
    out: Out<Handle<ibv_buf>>,
) -> *mut c_void {
    const PROTECTION: c_int = libc::PROT_READ | libc::PROT_WRITE;
    const KIND: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    call::null("ibv_alloc_buf", || {
        let out = pd.get().and(required(out, "buf"))?;
        rxe_runtime::Error::unless_room(0, "a buffer")?;
        // SAFETY: a new mapping disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), length, PROTECTION, KIND, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(std::io::Error::last_os_error().into());
        }
        let address = start.expose_provenance();
        out.write(Handle::new(Buffer { address, length, pd: pd.address() }));
        Ok(start)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_buf(buffer: Handle<ibv_buf>) {
    call::null("ibv_free_buf", || buffer.release().map(drop));
}

/// `ENODATA` says that no dma-buf is behind the buffer.
#[unsafe(no_mangle)]
extern "C" fn ibv_export_buf_dmabuf_fd(buffer: Handle<ibv_buf>) -> c_int {
    call::minus_one("ibv_export_buf_dmabuf_fd", || {
        buffer.get().and(Err(Error::quiet(libc::ENODATA)))
    })
}
