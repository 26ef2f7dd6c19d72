"""Measures rxe against its baselines. Start it with bench/run."""
