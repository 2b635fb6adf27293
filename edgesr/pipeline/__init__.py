"""The main job, end to end, and its report."""
