"""The far end of a transport. It never loads libcuda and needs the standard library alone.

The host sends these modules down the pipe at each connection, so they import only each other, relatively.
"""

# Each after its imports.
MODULES = (
    "wire",
    "line",
    "ring",
    "store",
    "kernel_log",
    "postmortem",
    "aside",
    "bad_counts",
    "patterns",
    "child",
    "family",
    "main",
)
