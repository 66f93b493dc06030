"""Read and write files: images, depth, video, models and HTML."""
