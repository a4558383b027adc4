"""What holds for a whole process: its options, its job, its memory and threads, the profiler and diagnostics."""

__role__ = "support"
