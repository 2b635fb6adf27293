"""The HTTP server of `edgesr serve`: uploads, the live page, health and metrics."""
