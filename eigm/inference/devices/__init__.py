"""Where and how code runs: devices, precision, compiling and threads."""
