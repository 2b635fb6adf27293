"""Pictures, video, cameras and network streams, as sources and sinks of frames."""
