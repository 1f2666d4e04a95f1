"""Starts the cloud's processes, none of which can outlive this one."""

import os
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from . import TestbedError
from .layout import Layout
from .services import HOST, SERVICES, Service

DEADLINE_SECONDS = 300
TAIL_LINES = 20

Address = Path | int
"""A Unix socket, or a loopback port."""


def is_listening(address: Address) -> bool:
    family = socket.AF_UNIX if isinstance(address, Path) else socket.AF_INET
    with socket.socket(family) as client:
        client.settimeout(1)
        return client.connect_ex(str(address) if isinstance(address, Path) else (HOST, address)) == 0


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def wait_until_listening(self, address: Address) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not is_listening(address):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.fail("did not start")
            time.sleep(0.1)

    def wait_for_success(self) -> None:
        try:
            if self.process.wait(DEADLINE_SECONDS) != 0:
                self.fail("failed")
        except subprocess.TimeoutExpired:
            self.fail("did not finish")

    def fail(self, what: str) -> NoReturn:
        tail = self.log.read_text(errors="replace").splitlines()[-TAIL_LINES:]
        raise TestbedError("\n".join([f"{self.name} {what}; its log ends:", *tail]))


class Supervisor:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._services: dict[Service, Child] = {}

    def launch(self, name: str, *argv: str | Path) -> Child:
        """Starts a process, which the kernel kills when the calling thread ends."""
        log = self._layout.run / f"{name}.log"
        with log.open("ab") as output:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "--", *argv],
                cwd=self._layout.run,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return Child(name, process, log)

    def manage(self, service: Service, command: str, *args: str) -> None:
        """Runs one of a project's management commands to its end."""
        config = self._layout.config(service.name)
        self._launch_openstack(command, "--config-file", config, *args).wait_for_success()

    def start(self, *services: Service) -> None:
        for service in services:
            # Only these two take no configuration path from the environment.
            config = ["--config-file", str(self._layout.config(service.name))]
            args = config if service.name in ("octavia", "cinder") else []
            self._services[service] = self._launch_openstack(service.name, *args)

    def wait_until_ready(self, *services: Service) -> None:
        for service in services:
            self._services[service].wait_until_listening(service.port)

    def watch(self, *others: Child) -> NoReturn:
        """Fails when a service, or one of `others`, ends."""
        while True:
            for child in (*self._services.values(), *others):
                if child.process.poll() is not None:
                    child.fail("ended")
            time.sleep(0.5)

    def _launch_openstack(self, name: str, *args: str | Path) -> Child:
        return self.launch(name, self._layout.installation.python, "-m", f"{__package__}.child", name, *args)

    def _environment(self) -> dict[str, str]:
        run = str(self._layout.run)
        return {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": f"{Path(__file__).parent.parent}:{self._layout.plugins}",
            "HOME": run,
            "TMPDIR": run,
            **{f"OS_{name.upper()}_CONFIG_DIR": run for name in SERVICES},
            "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
            "OS_NOVA_CONFIG_FILES": f"{self._layout.installation.etc}/nova/api-paste.ini;nova.conf",
            "OS_NOVA_DISABLE_EVENTLET_PATCHING": "1",
            "OS_CINDER_DISABLE_EVENTLET_PATCHING": "1",
        }
