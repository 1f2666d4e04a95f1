"""MariaDB, on a Unix socket only."""

import getpass
import shutil
from concurrent.futures import ThreadPoolExecutor

from .layout import Layout
from .services import CINDER, GLANCE, KEYSTONE, NEUTRON, NOVA, OCTAVIA, PLACEMENT, SERVICES, Service
from .supervisor import Child, Supervisor

DATA = "db"
# Relative, because Nova stores it in the schema, which is kept between runs.
SOCKET = f"{DATA}/socket"

# The slowest come first, as they run side by side.
MIGRATIONS = {
    NEUTRON: ["neutron-db-manage upgrade heads"],
    NOVA: [
        "nova-manage api_db sync",
        "nova-manage cell_v2 map_cell0",
        "nova-manage cell_v2 create_cell --name cell1",
        "nova-manage db sync",
    ],
    OCTAVIA: ["octavia-db-manage upgrade head"],
    CINDER: ["cinder-manage db sync"],
    KEYSTONE: ["keystone-manage db_sync"],
    GLANCE: ["glance-manage db sync"],
    PLACEMENT: ["placement-manage db sync"],
}


def connection(database: str) -> dict[str, str]:
    return {"connection": f"mysql+pymysql://root@/{database}?unix_socket={SOCKET}&charset=utf8"}


def start(layout: Layout, supervisor: Supervisor) -> Child:
    """Starts the server on migrated, empty databases."""
    with layout.installation.locked():
        if layout.installation.schema.exists():
            shutil.copytree(layout.installation.schema, layout.run / DATA)
        else:
            _create_schema(layout, supervisor)
    return _launch(layout, supervisor)


def _create_schema(layout: Layout, supervisor: Supervisor) -> None:
    def migrate(service: Service) -> None:
        for step in MIGRATIONS[service]:
            supervisor.manage(service, *step.split())

    print("creating the databases", flush=True)
    (layout.run / DATA).mkdir()
    names = [*SERVICES, "nova_api", "nova_cell0"]
    script = layout.write("init.sql", "".join(f"CREATE DATABASE {name};\n" for name in names))
    server = _launch(layout, supervisor, f"--init-file={script}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, MIGRATIONS))
    server.process.terminate()
    server.wait_for_success()

    partial = layout.installation.schema.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(layout.run / DATA, partial)
    partial.rename(layout.installation.schema)


def _launch(layout: Layout, supervisor: Supervisor, *options: str) -> Child:
    server = supervisor.launch(
        "mariadb",
        "mariadbd",
        "--no-defaults",
        f"--datadir={layout.run / DATA}",
        f"--socket={layout.run / SOCKET}",
        f"--user={getpass.getuser()}",
        "--skip-networking",
        "--skip-grant-tables",
        "--innodb-log-file-size=16M",
        "--innodb-flush-log-at-trx-commit=0",
        "--debug-no-sync",
        "--max-connections=500",
        "--character-set-server=utf8",
        *options,
    )
    server.wait_until_listening(layout.run / SOCKET)
    return server
