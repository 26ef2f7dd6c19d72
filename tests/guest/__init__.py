"""The engine as a guest in a program's process."""
