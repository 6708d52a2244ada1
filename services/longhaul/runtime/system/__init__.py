"""The worker's use of the operating system: pipes, files, timeouts and imports."""
