"""The picture channel (DCDM) and the symbol channel."""
