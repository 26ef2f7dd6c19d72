"""The test options of `rxe run`."""
