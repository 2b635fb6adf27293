"""Image restoration and radio codecs, from a workstation to a Jetson."""
