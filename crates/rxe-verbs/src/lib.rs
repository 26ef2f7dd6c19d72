//! Safe RDMA verbs over RoCEv2 in userspace.
