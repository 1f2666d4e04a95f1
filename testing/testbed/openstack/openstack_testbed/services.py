"""The OpenStack projects that run, and where they listen."""

from dataclasses import dataclass

HOST = "127.0.0.1"
REGION = "RegionOne"
# A second compute host. It is disabled, so it gets only the servers that a test migrates to it.
SPARE_HOST = "spare"


@dataclass(frozen=True)
class Service:
    name: str
    catalog_type: str
    port: int
    path: str
    wsgi_module: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}{self.path}"


KEYSTONE = Service("keystone", "identity", 15000, "/v3", "keystone.wsgi.api")
GLANCE = Service("glance", "image", 15001, "", "glance.wsgi.api")
PLACEMENT = Service("placement", "placement", 15002, "", "placement.wsgi.api")
NOVA = Service("nova", "compute", 15003, "/v2.1", "nova.wsgi.osapi_compute")
NEUTRON = Service("neutron", "network", 15004, "", "neutron.wsgi.api")
OCTAVIA = Service("octavia", "load-balancer", 15005, "", "octavia.wsgi.api")
CINDER = Service("cinder", "block-storage", 15006, "/v3", "cinder.wsgi.api")

SERVICES = {
    service.name: service for service in (KEYSTONE, GLANCE, PLACEMENT, NOVA, NEUTRON, OCTAVIA, CINDER)
}
