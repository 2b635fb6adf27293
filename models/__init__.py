"""The shipped recipes and weights, installed as `edgesr.models`."""
