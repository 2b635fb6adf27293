"""The loop that moves frames, and `run`, `send` and `receive` on top of it."""
