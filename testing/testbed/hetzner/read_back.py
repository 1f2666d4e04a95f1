"""Prints what Hetzner's own client sees of a load balancer, as JSON, and then removes a target.

Usage: read_back.py ENDPOINT TOKEN NAME
"""

import json
import sys
from typing import Any

from hcloud import Client
from hcloud.load_balancers import LoadBalancerService, LoadBalancerTarget


def listener(service: LoadBalancerService) -> dict[str, Any]:
    check = service.health_check
    return {
        "protocol": service.protocol,
        "ports": [service.listen_port, service.destination_port],
        "certificates": [one.domain_names for one in service.http.certificates or []] if service.http else [],
        "check": [check.protocol, check.port] if check else None,
    }


def target(one: LoadBalancerTarget) -> list[Any]:
    return [one.server.name if one.server else None, one.use_private_ip]


def main(endpoint: str, token: str, name: str) -> None:
    client = Client(token=token, api_endpoint=endpoint, poll_interval=0.1, timeout=30)
    balancer = client.load_balancers.get_by_name(name)
    if balancer is None:
        sys.exit(f"there is no load balancer {name}")
    targets, attachments = balancer.targets or [], balancer.private_net or []
    seen = {
        "ipv4": balancer.public_net.ipv4.ip if balancer.public_net else None,
        "labels": balancer.labels,
        "listeners": [listener(service) for service in balancer.services or []],
        "targets": [target(one) for one in targets],
        "routes": [
            [route.destination, route.gateway] for net in attachments for route in net.network.routes or []
        ],
    }
    balancer.remove_target(targets[0]).wait_until_finished()
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
