"""CASR-Net, which restores and upscales a picture that the link damaged."""
