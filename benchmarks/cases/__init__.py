"""What is timed, on which logs, and against which target. Each module lists its `CASES`."""
