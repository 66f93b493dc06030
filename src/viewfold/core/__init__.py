"""Value types and parallel execution. Nothing here opens a file or depends on a method."""
