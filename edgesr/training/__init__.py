"""One training loop, with its data, losses and objectives."""
