"""Running a model on pictures of any size."""
