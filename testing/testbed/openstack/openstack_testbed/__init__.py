"""Real OpenStack 2026.2 API services on 127.0.0.1, for tests.

No guest boots and no packet is forwarded: Nova uses its fake hypervisor, Neutron has no agents, and
Octavia boots fake amphorae and never talks to them. So floating IPs stay DOWN, and an operating_status
says nothing about health. Each project is one process with in-memory RPC, so there is no message broker.
"""


class TestbedError(Exception):
    """A failure whose message is all that the user needs."""
