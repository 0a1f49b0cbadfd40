"""How many cores this process may use."""

import os


def usable_cores() -> int:
    """On a shared machine, a job may be bound to a few of the cores that ``os.cpu_count`` reports."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
