"""Congestion, loss and neighbours, with the scenarios and captures of `interop`."""
