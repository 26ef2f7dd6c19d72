//! `librdmacm`. The rest of rsockets, and what else is not offered, is marked in `exports`.

mod address;
mod addrinfo;
mod channel;
mod connection;
mod devices;
mod endpoint;
mod event;
mod id;
mod multicast;
mod poll;
mod queues;
mod resolve;
mod sys;
