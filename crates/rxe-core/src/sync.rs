//! The synchronisation primitives of the lock-free code, or `loom`'s models of them.

#[cfg(loom)]
pub(crate) use model::*;
#[cfg(not(loom))]
pub(crate) use real::*;

#[cfg(not(loom))]
mod real {
    use std::cell::UnsafeCell;
    use std::mem::MaybeUninit;
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering, fence,
    };

    pub(crate) use zerocopy::FromZeros as Blank;

    /// Allocates `len` blank values without touching them.
    pub(crate) fn blanks<T: Blank>(len: usize) -> Option<Box<[T]>> {
        <[T]>::new_box_zeroed_with_elems(len).ok()
    }

    /// Room for a value that threads hand to each other.
    #[derive(Blank)]
    pub(crate) struct Room<T>(UnsafeCell<MaybeUninit<T>>);

    impl<T> Room<T> {
        #[inline]
        pub(crate) fn to_read(&self) -> *const T {
            self.to_write()
        }

        #[inline]
        pub(crate) fn to_write(&self) -> *mut T {
            self.0.get().cast()
        }
    }
}

#[cfg(loom)]
mod model {
    pub(crate) use std::default::Default as Blank;
    use std::mem::MaybeUninit;

    use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{
        AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering, fence,
    };

    pub(crate) fn blanks<T: Blank>(len: usize) -> Option<Box<[T]>> {
        Some((0..len).map(|_| T::default()).collect())
    }

    pub(crate) struct Room<T>(UnsafeCell<MaybeUninit<T>>);

    impl<T> Default for Room<T> {
        fn default() -> Self {
            Self(UnsafeCell::new(MaybeUninit::uninit()))
        }
    }

    impl<T> Room<T> {
        pub(crate) fn to_read(&self) -> *const T {
            self.0.with(|value| value.cast())
        }

        pub(crate) fn to_write(&self) -> *mut T {
            self.0.with_mut(|value| value.cast())
        }
    }
}
