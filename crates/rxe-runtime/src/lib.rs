//! Runs the protocol engine inside an application.
