//! `libibverbs.so.1` and `librdmacm.so.1` on the rxe engine.
//!
//! This crate only translates: C structures and return conventions on one side, `rxe-runtime` on
//! the other. `rxe-abi-build` links it into the shared libraries, exporting what the file
//! `exports` lists.
//!
//! - [`sys`] declares the C structures and constants, and checks them against the C headers.
//! - [`handle`] turns the pointers that C holds into references.
//! - [`call`] runs each entry point's body behind a panic barrier and sets `errno`.
//! - [`checking`] has the hooks of `rxe run --check` and the other test options.
//! - [`waiting`] has a thread that sleeps run the protocol, in our calls or in `poll` and `epoll`.
//! - [`view`] and [`netlink`] answer `rxe-preload` for tools that look at a device without verbs.

// The whole crate is the C boundary. What its entry points require of their callers is in the
// man pages of the libraries that they stand in for.
#![allow(unsafe_code)]

#[macro_use]
mod declare;

mod call;
mod checking;
mod cm;
mod error;
mod explain;
mod guest;
mod handle;
mod kind;
#[cfg(test)]
mod layout;
mod lifetimes;
mod netlink;
mod not_offered;
mod rsockets;
mod sys;
mod unloading;
mod verbs;
mod view;
mod waiting;
