//! UDP sockets for RoCEv2: batching, steering, fault injection and capture.
