//! The pointers that C code holds to our objects.
//!
//! Each object is a `#[repr(C)]` Rust structure, in an `Arc`, around the C structure that the
//! program sees. The program owns one reference, and an object that depends on another owns one
//! too, so the order of destruction cannot leave a dangling pointer.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::error::{Error, Result, required};
use crate::kind::Kind;
use crate::lifetimes;

/// An object that C code can hold.
pub trait Object: 'static {
    /// The C structure that the program's pointer is to.
    type C;
    const KIND: Kind;
    /// Where in the object the program's pointer points.
    const OFFSET: usize = 0;

    /// Whether its public `handle` field is as it was given. That is how Linux finds an object.
    fn is_intact(&self) -> bool {
        true
    }
}

/// A C structure that is always part of one of our objects.
pub trait Part {
    type Whole: Object<C = Self>;
}

/// A value for the `handle` field of an object that has no number of its own.
pub fn fresh_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// A C pointer to a `C`: null, or, by the contract of every entry point, into a live object.
#[repr(transparent)]
pub struct Handle<C>(*const u8, PhantomData<C>);

impl<C: Part> Handle<C> {
    const NAME: &str = C::Whole::KIND.name();

    /// Gives the program its reference to a new object.
    pub fn new<T: Object<C = C>>(object: T) -> Self {
        Self::own(Arc::new(object))
    }

    /// Gives the program a reference, which [`Handle::destroy`] or [`Handle::release`] ends.
    pub fn own<T: Object<C = C>>(object: Arc<T>) -> Self {
        let handle = Self(Arc::into_raw(object).cast::<u8>().wrapping_add(T::OFFSET), PhantomData);
        lifetimes::born(T::KIND, handle.address());
        handle
    }

    /// A pointer for a field of a C structure. Whoever stores it must keep `object` alive.
    pub fn to<T: Object<C = C>>(object: &Arc<T>) -> Self {
        Self(Arc::as_ptr(object).cast::<u8>().wrapping_add(T::OFFSET), PhantomData)
    }

    /// The object, for the length of a call, unless the pointer is null.
    #[inline]
    pub fn optional(&self) -> Option<&C::Whole> {
        // SAFETY: a handle that is not null points into a live object.
        (!self.0.is_null() && !lifetimes::is_dead(self.0.addr()))
            .then(|| unsafe { &*self.object() })
    }

    /// The object, for the length of a call.
    #[inline]
    pub fn get(&self) -> Result<&C::Whole> {
        let why = || if self.is_null() { "is null" } else { "has been destroyed" };
        self.optional().ok_or_else(|| Error::invalid(format!("the {} {}", Self::NAME, why())))
    }

    /// The object, for a call that would name it to the kernel.
    pub fn named(&self) -> Result<&C::Whole> {
        let changed = || format!("the handle field of the {} has been changed", Self::NAME);
        Some(self.get()?)
            .filter(|it| it.is_intact())
            .ok_or_else(|| Error::new(libc::ENOENT, changed()))
    }

    /// A reference that keeps the object alive, and makes [`Handle::destroy`] refuse.
    pub fn share(self) -> Result<Arc<C::Whole>> {
        self.named()?;
        required(self.share_optional(), Self::NAME)
    }

    /// As [`Handle::share`], for an argument that may be null and needs no check.
    pub fn share_optional(self) -> Option<Arc<C::Whole>> {
        // SAFETY: the object is live and in an `Arc`; the new count pays for the new reference.
        self.optional().map(|_| unsafe {
            Arc::increment_strong_count(self.object());
            Arc::from_raw(self.object())
        })
    }

    /// A reference to an object that may be gone, or may go during the call.
    ///
    /// # Safety
    ///
    /// If it is gone, a weak reference must be keeping its memory.
    pub unsafe fn share_unless_gone(self) -> Result<Option<Arc<C::Whole>>> {
        self.get()?;
        // SAFETY: the counts are still there, and the weak reference is only borrowed.
        Ok(ManuallyDrop::new(unsafe { Weak::from_raw(self.object()) }).upgrade())
    }

    /// Ends the program's reference. The object lives on while others depend on it.
    pub fn release(self) -> Result<Arc<C::Whole>> {
        self.get()?;
        // SAFETY: this takes back the reference that `own` gave out; the program is done with it.
        let object = unsafe { Arc::from_raw(self.object()) };
        lifetimes::died(C::Whole::KIND, self.address(), &object);
        Ok(object)
    }

    /// Destroys the object, or fails with `EBUSY` while another depends on it.
    pub fn destroy(self) -> Result {
        self.ensure_unused()?;
        self.release().map(drop)
    }

    /// Fails with `EBUSY` while another object depends on this one.
    pub fn ensure_unused(self) -> Result {
        match Arc::strong_count(&self.share()?) - 2 {
            0 => Ok(()),
            _ => Err(Error::new(libc::EBUSY, format!("the {} is still in use", Self::NAME))),
        }
    }

    fn object(self) -> *const C::Whole {
        self.0.wrapping_sub(C::Whole::OFFSET).cast()
    }
}

impl<C> Handle<C> {
    /// The pointer as a number, for the engine to hand back in events.
    pub fn address(self) -> usize {
        self.0.expose_provenance()
    }

    /// # Safety
    ///
    /// `address` must be that of a live handle to a `C`.
    pub unsafe fn at(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance(address), PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

impl<C> Default for Handle<C> {
    fn default() -> Self {
        Self(std::ptr::null(), PhantomData)
    }
}

impl<C> Clone for Handle<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Handle<C> {}

impl<C> PartialEq for Handle<C> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// Makes a type the [`Object`] around a C structure, and perhaps says what its `handle` field must
/// hold.
macro_rules! object {
    ($type:ident, $c:ty $(, |$this:ident| $($field:ident).+ == $given:expr)?) => {
        impl $crate::handle::Part for $c {
            type Whole = $type;
        }

        impl $crate::handle::Object for $type {
            type C = $c;
            const KIND: $crate::kind::Kind = $crate::kind::Kind::$type;

            $(fn is_intact(&self) -> bool {
                let $this = self;
                $crate::handle::field!(self.c => $($field).+) == $given
            })?
        }
    };
}
pub(crate) use object;

/// The part of an object that the program sees, and may write to at any time.
#[repr(transparent)]
pub struct Visible<C>(UnsafeCell<C>);

// SAFETY: it is reached only through raw pointers, field by field, under the rules of the C API.
unsafe impl<C> Send for Visible<C> {}
// SAFETY: as above.
unsafe impl<C> Sync for Visible<C> {}

impl<C> Visible<C> {
    pub fn new(c: C) -> Self {
        Self(UnsafeCell::new(c))
    }

    pub fn as_ptr(&self) -> *mut C {
        self.0.get()
    }
}

/// Reads one field of a [`Visible`] structure, or with `= value` writes it.
macro_rules! field {
    ($visible:expr => $($field:ident).+) => {{
        let c = $visible.as_ptr();
        // SAFETY: the structure is live, and the C API forbids a call that races with a change.
        unsafe { (*c).$($field).+ }
    }};
    ($visible:expr => $($field:ident).+ = $value:expr) => {{
        let (c, value) = ($visible.as_ptr(), $value);
        // SAFETY: the structure is live, and the C API forbids a call that races with a change.
        unsafe { (*c).$($field).+ = value }
    }};
}
pub(crate) use field;

/// A pointer through which a call returns a value. The memory behind it may be uninitialised.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A C array argument. Null is fine when it is empty.
///
/// # Safety
///
/// Unless null, `start` must point to `count` elements that outlive `'a`.
#[inline]
pub unsafe fn array<'a, T>(start: *const T, count: impl TryInto<usize>) -> Result<&'a [T]> {
    match count.try_into() {
        Ok(0) => Ok(&[]),
        // SAFETY: the caller's promise.
        Ok(count) if !start.is_null() => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
        _ => Err(Error::invalid("a list is null or has a negative length")),
    }
}

/// A list for C. It is from `malloc` because programs may reorder or shorten it before freeing it.
pub fn null_terminated<T>(mut list: Vec<Handle<T>>) -> Result<*mut Handle<T>> {
    list.push(Handle::default());
    // SAFETY: the block is as long as the list, with `malloc`'s alignment.
    unsafe {
        let copy = libc::malloc(size_of_val(&*list)).cast::<Handle<T>>();
        if copy.is_null() {
            return Err(Error::quiet(libc::ENOMEM));
        }
        copy.copy_from_nonoverlapping(list.as_ptr(), list.len());
        Ok(copy)
    }
}

/// # Safety
///
/// `list` must be null, or come from [`null_terminated`] and not be used again.
pub unsafe fn free_list<T>(list: *mut Handle<T>) -> Result {
    struct Block(*mut libc::c_void);
    impl Drop for Block {
        fn drop(&mut self) {
            // SAFETY: the caller's promise.
            unsafe { libc::free(self.0) }
        }
    }
    if lifetimes::is_dead(list.addr()) {
        return Err(Error::invalid("the list has been freed already"));
    }
    if !list.is_null() {
        lifetimes::free("device list", list.addr(), Block(list.cast()));
    }
    Ok(())
}
