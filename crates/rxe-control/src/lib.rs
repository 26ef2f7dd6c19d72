//! The control protocol between applications and the daemon, and the control plane.
