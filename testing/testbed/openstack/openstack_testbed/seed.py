"""The objects that a new cloud starts with. Functions that return a dict give IDs for seed.json."""

from .api import Session
from .config import FLAVOR_ID
from .services import CINDER, GLANCE, KEYSTONE, NEUTRON, NOVA, REGION, SERVICES, SPARE_HOST


def catalog(admin: Session) -> None:
    """Keystone's bootstrap has already added Keystone."""
    for service in SERVICES.values():
        if service is KEYSTONE:
            continue
        entry = admin.create(KEYSTONE, "service", name=service.name, type=service.catalog_type)
        for interface in "public", "internal":
            admin.create(
                KEYSTONE, "endpoint", service_id=entry, interface=interface, url=service.url, region_id=REGION
            )


def identity(admin: Session, demo_password: str) -> dict[str, str]:
    """The project and user "demo", and the role that lets the services act as "admin"."""
    project = admin.create(KEYSTONE, "project", name="demo", domain_id="default")
    user = admin.create(KEYSTONE, "user", name="demo", domain_id="default", password=demo_password)
    admin.create(KEYSTONE, "role", name="load-balancer_member")
    roles = {role["name"]: role["id"] for role in admin.call("GET", KEYSTONE, "/roles")["roles"]}
    for project_id, user_id, role in [
        (project, user, "member"),
        (project, user, "load-balancer_member"),
        (admin.project_id, admin.user_id, "service"),
    ]:
        admin.call("PUT", KEYSTONE, f"/projects/{project_id}/users/{user_id}/roles/{roles[role]}")
    return {"project": project, "user": user}


def amphora_network(admin: Session) -> str:
    return _network(admin, "lb-mgmt", "198.51.100.0/24")[0]


def networks(admin: Session, demo: Session) -> dict[str, str]:
    """The external network "public", and the project's "private" with a router between them."""
    provider = {
        "router:external": True,
        "provider:network_type": "flat",
        "provider:physical_network": "public",
    }
    external, external_subnet = _network(admin, "public", "203.0.113.0/24", **provider)
    network, subnet = _network(demo, "private", "192.0.2.0/24")
    router = demo.create(NEUTRON, "router", name="router", external_gateway_info={"network_id": external})
    demo.call("PUT", NEUTRON, f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": subnet})
    return {
        "external_network": external,
        "external_subnet": external_subnet,
        "network": network,
        "subnet": subnet,
        "router": router,
    }


def image(admin: Session, name: str) -> str:
    fields = {
        "name": name,
        "tags": [name],
        "visibility": "public",
        "disk_format": "raw",
        "container_format": "bare",
    }
    image_id = str(admin.call("POST", GLANCE, "/v2/images", fields)["id"])
    admin.call("PUT", GLANCE, f"/v2/images/{image_id}/file", bytes(1024))
    return image_id


def flavor(admin: Session) -> str:
    return admin.create(NOVA, "flavor", id=FLAVOR_ID, name="m1.small", vcpus=1, ram=512, disk=1)


def disable_spare_host(admin: Session) -> None:
    admin.call("PUT", NOVA, "/os-services/disable", {"host": SPARE_HOST, "binary": "nova-compute"})


def volume_types(admin: Session) -> None:
    """The type "multi" allows multi-attach. No backend serves "nowhere", so its volumes end in error."""
    for name, specs in ("multi", {"multiattach": "<is> True"}), ("nowhere", {"volume_backend_name": "none"}):
        admin.call("POST", CINDER, "/types", {"volume_type": {"name": name, "extra_specs": specs}})


def _network(owner: Session, name: str, cidr: str, **fields: object) -> tuple[str, str]:
    network = owner.create(NEUTRON, "network", name=name, **fields)
    return network, owner.create(NEUTRON, "subnet", name=name, network_id=network, cidr=cidr, ip_version=4)
