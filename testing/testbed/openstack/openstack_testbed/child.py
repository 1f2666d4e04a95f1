"""Runs one service, or one management command, inside the virtual environment.

OpenStack's modules act when imported, so each is imported only by the process that needs it.
"""

import importlib
import importlib.metadata
import sys

from .services import CINDER, HOST, KEYSTONE, NOVA, OCTAVIA, SERVICES, SPARE_HOST, Service


def main() -> None:
    from oslo_utils import netutils

    # Otherwise it probes the route to an outside address.
    netutils.get_my_ipv4, netutils.get_my_ipv6 = lambda: HOST, lambda: "::1"

    sys.argv = sys.argv[1:]
    name = sys.argv[0]
    if name in SERVICES:
        _serve(SERVICES[name])
    else:
        sys.exit(importlib.metadata.entry_points(group="console_scripts")[name].load()())


def _serve(service: Service) -> None:
    # The package comes first, as it selects the threading backend.
    importlib.import_module(service.name)
    if service is CINDER:
        importlib.import_module("cinder.monkey_patch").patch("threading")
    application = importlib.import_module(service.wsgi_module).application
    if service is NOVA:
        _start_nova_workers()
    if service is OCTAVIA:
        _start_octavia_worker()
    if service is CINDER:
        _start_cinder_workers()

    from cheroot import wsgi

    # Keystone's middleware keeps the caller's token on itself, so two threads would mix up their callers.
    threads = 1 if service is KEYSTONE else 16
    wsgi.Server((HOST, service.port), application, numthreads=threads, request_queue_size=256).start()


def _start_nova_workers() -> None:
    from nova import context, service
    from nova.compute import rpcapi
    from nova.objects import host_mapping

    service.Service.create(binary="nova-conductor").start()
    service.Service.create(binary="nova-scheduler").start()
    for host in None, SPARE_HOST:
        service.Service.create(host=host, binary="nova-compute", topic_alt=rpcapi.RPC_TOPIC_ALT).start()
    host_mapping.discover_hosts(context.get_admin_context())


def _start_cinder_workers() -> None:
    from cinder.service import Service as Worker
    from cinder.volume import volume_utils

    def connector(*_: object, **__: object) -> dict[str, str]:
        return {"host": "testbed", "initiator": "none"}

    # Cinder would run privileged commands to find this machine's iSCSI name.
    volume_utils.brick_get_connector_properties = connector
    Worker.create(binary="cinder-scheduler").start()
    Worker.create(binary="cinder-volume", host="testbed@fake", service_name="fake", coordination=True).start()
    Worker.create(binary="cinder-backup", service_name="backup", coordination=True).start()


def _start_octavia_worker() -> None:
    from octavia.controller.queue.v2 import consumer

    consumer.ConsumerService(0, consumer.CONF).run()


if __name__ == "__main__":
    main()
