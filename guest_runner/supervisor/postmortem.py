"""What the kernel says about a stuck process."""

from pathlib import Path

_THREADS = 16


def describe(pid: int) -> str:
    # Not cmdline or maps: reading those waits for a lock that a stuck process may hold.
    lines = []
    for task in sorted(Path(f"/proc/{pid}/task").glob("*"), key=lambda path: int(path.name))[:_THREADS]:
        status = dict(line.split(":", 1) for line in _read(task / "status").splitlines() if ":" in line)
        name, state = (status.get(key, "?").strip() for key in ("Name", "State"))
        lines.append(f"thread {task.name} ({name}): state {state}, wait channel {_read(task / 'wchan')}")
        lines.append(f"  syscall: {_read(task / 'syscall')}")
        lines.append("  kernel stack: " + (_read(task / "stack") or "empty").replace("\n", "\n    "))
    return "\n".join(lines)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError as error:
        return f"not readable ({error.strerror})"
