"""A Cinder backend that stores nothing."""

from pathlib import Path
from typing import Any

from cinder.tests.fake_driver import FakeLoggingVolumeDriver


class VolumeDriver(FakeLoggingVolumeDriver):  # type: ignore[misc]
    """Cinder's own test driver, which here also offers multi-attach and can be backed up."""

    def _update_volume_stats(self) -> None:
        super()._update_volume_stats()
        for pool in self._stats["pools"]:
            pool["multiattach"] = True

    def initialize_connection(self, *_: object) -> dict[str, Any]:
        # The backup service does not open a device path that is a directory.
        return {"driver_volume_type": "local", "data": {"device_path": str(Path.cwd())}}
