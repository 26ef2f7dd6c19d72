"""System tests of the daemon and of the commands that operate it."""
