"""A Neutron ML2 driver that stands in for the agents."""

from typing import Any

from neutron_lib.plugins.ml2 import api


class PortBinder(api.MechanismDriver):  # type: ignore[misc]  # The base class has no types.
    """Binds every port and reports it ACTIVE."""

    connectivity = "l2"

    def initialize(self) -> None:
        """Neutron requires this method; the driver has no state to set up."""

    def bind_port(self, context: Any) -> None:
        context.set_binding(context.segments_to_bind[0]["id"], "ovs", {}, status="ACTIVE")
