"""The order in which the cloud comes up."""

import secrets
from typing import NoReturn

from . import TestbedError, client_files, config, database, seed
from .api import Session
from .layout import Layout
from .services import CINDER, GLANCE, KEYSTONE, NEUTRON, NOVA, OCTAVIA, PLACEMENT, REGION, SERVICES
from .supervisor import Supervisor, is_listening

AMPHORA_CA = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=testbed -keyout ca.key -out ca.pem"


def serve(layout: Layout) -> NoReturn:
    """Runs a freshly seeded cloud until this process is killed or a service ends."""
    for service in SERVICES.values():
        if is_listening(service.port):
            raise TestbedError(
                f"port {service.port} is in use: is another testbed in this network namespace?"
            )
    supervisor = Supervisor(layout)
    passwords = {user: secrets.token_hex(12) for user in ("demo", "admin")}
    config.write_support_files(layout)
    config.write_service_files(layout, passwords["admin"])
    supervisor.launch("openssl", *AMPHORA_CA.split()).wait_for_success()
    mariadb = database.start(layout, supervisor)

    print("starting the services", flush=True)
    supervisor.start(KEYSTONE, GLANCE, PLACEMENT, NEUTRON, CINDER)
    ids = _set_up_identity(supervisor, passwords)
    # A token holds the catalog and the roles as they were, so these logins come after both.
    admin, demo = Session("admin", passwords["admin"]), Session("demo", passwords["demo"])
    supervisor.wait_until_ready(PLACEMENT, GLANCE, NEUTRON)

    config.write_service_files(layout, passwords["admin"], seed.amphora_network(admin))
    supervisor.start(NOVA, OCTAVIA)
    ids |= seed.networks(admin, demo)
    ids["image"] = seed.image(admin, "testbed")
    seed.image(admin, config.AMPHORA_IMAGE)
    supervisor.wait_until_ready(NOVA, OCTAVIA, CINDER)
    seed.disable_spare_host(admin)
    seed.volume_types(admin)
    ids["flavor"] = seed.flavor(admin)

    client_files.write(layout, passwords, ids)
    print("ready", flush=True)
    supervisor.watch(mariadb)


def _set_up_identity(supervisor: Supervisor, passwords: dict[str, str]) -> dict[str, str]:
    supervisor.manage(
        KEYSTONE,
        "keystone-manage",
        "bootstrap",
        f"--bootstrap-region-id={REGION}",
        f"--bootstrap-password={passwords['admin']}",
        f"--bootstrap-public-url={KEYSTONE.url}",
        f"--bootstrap-internal-url={KEYSTONE.url}",
    )
    supervisor.wait_until_ready(KEYSTONE)
    admin = Session("admin", passwords["admin"])
    seed.catalog(admin)
    return seed.identity(admin, passwords["demo"])
