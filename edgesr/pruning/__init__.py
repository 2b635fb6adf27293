"""Channel selection and the prune-and-verify schedule."""
