"""CASR-Net, CBJSCC, their configs and model files."""
