"""Where files go."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Installation:
    """What is kept between runs."""

    root: Path

    @property
    def venv(self) -> Path:
        return self.root / "venv"

    @property
    def python(self) -> Path:
        return self.venv / "bin/python"

    @property
    def etc(self) -> Path:
        return self.venv / "etc"

    @property
    def schema(self) -> Path:
        """The databases, migrated but still empty."""
        return self.root / "schema"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from changing the installation."""
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


@dataclass(frozen=True)
class Layout:
    """One cloud. `run` is the working directory of all its processes."""

    installation: Installation
    run: Path

    @property
    def plugins(self) -> Path:
        return self.run / "plugins"

    def config(self, service: str) -> Path:
        return self.run / ("glance-api.conf" if service == "glance" else f"{service}.conf")

    def write(self, name: str | Path, text: str) -> Path:
        """Writes a file under `run`. A reader finds it whole or not at all."""
        path = self.run / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.write_text(text)
        return partial.replace(path)
