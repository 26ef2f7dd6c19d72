"""Our stack built for 32-bit and 64-bit ARM, under emulation."""
