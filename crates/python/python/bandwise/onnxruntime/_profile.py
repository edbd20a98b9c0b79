"""The profile of a session: a trace in Chrome's format, with an event for each run."""

import json
import os
import threading
import time
from pathlib import Path


class Profile:
    def __init__(self, prefix: str) -> None:
        self.started_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.started_ns // 1000 % 10**6:06}.json"
        self._events: list[dict[str, object]] = []

    def record(self, name: str, started_ns: int) -> None:
        """Adds an event that has just ended."""
        microseconds = {"ts": (started_ns - self.started_ns) // 1000, "dur": (time.time_ns() - started_ns) // 1000}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": name, "ph": "X", **place, **microseconds, "args": {}})

    def write(self) -> str:
        """Writes the file, and returns its path."""
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
