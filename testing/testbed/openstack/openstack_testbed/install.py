"""Installs OpenStack into a virtual environment."""

import shutil
import subprocess
import sys
from pathlib import Path

from . import TestbedError
from .layout import Installation

UV = "uv==0.13.8"
REQUIREMENTS = [
    "keystone==30.0.0",
    "glance==33.0.0",
    "openstack-placement==16.0.0",
    "nova==34.0.0",
    "neutron==29.0.0",
    "octavia==19.0.0",
    "cinder==29.0.0",
    "sqlalchemy<2.1",
    "cheroot==11.1.2",
    # The date pins every dependency.
    "--exclude-newer=2026-10-15T00:00:00Z",
]
STEP_SECONDS = 1800


def install(installation: Installation) -> None:
    """Does nothing if these very requirements were installed to the end."""
    venv, python = installation.venv, installation.python
    stamp, wanted = venv / "installed", "\n".join(REQUIREMENTS)
    with installation.locked():
        if python.exists() and stamp.exists() and stamp.read_text() == wanted:
            return
        print("Installing OpenStack", file=sys.stderr)
        shutil.rmtree(installation.schema, ignore_errors=True)
        _step(sys.executable, "-m", "venv", "--clear", venv)
        _step(python, "-m", "pip", "install", "--quiet", UV)
        _step(venv / "bin/uv", "pip", "install", "--quiet", "--no-cache", "--python", python, *REQUIREMENTS)
        stamp.write_text(wanted)


def _step(*argv: str | Path) -> None:
    try:
        subprocess.run(argv, check=True, timeout=STEP_SECONDS)
    except subprocess.SubprocessError as error:
        raise TestbedError(f"cannot install OpenStack: {error}") from error
