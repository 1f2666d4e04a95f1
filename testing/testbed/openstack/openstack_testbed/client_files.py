"""The files by which clients reach the cloud."""

import json

from .config import render
from .layout import Layout
from .services import KEYSTONE, REGION, SERVICES


def write(layout: Layout, passwords: dict[str, str], ids: dict[str, str]) -> None:
    """seed.json comes last, as the sign that the cloud is ready."""
    layout.write("clouds.yaml", "clouds:\n" + "".join(_cloud(*user) for user in passwords.items()))
    layout.write("cloud.conf", _cloud_conf(passwords["demo"], ids))
    endpoints = {name: service.url for name, service in SERVICES.items()}
    seed = {"ids": ids, "endpoints": endpoints, "passwords": passwords}
    layout.write("seed.json", json.dumps(seed, indent=2) + "\n")


def _cloud(user: str, password: str) -> str:
    return f"""\
  {user}:
    region_name: {REGION}
    auth:
      auth_url: {KEYSTONE.url}
      username: {user}
      password: "{password}"
      project_name: {user}
      user_domain_name: Default
      project_domain_name: Default
"""


def _cloud_conf(password: str, ids: dict[str, str]) -> str:
    login = {
        "auth-url": KEYSTONE.url,
        "username": "demo",
        "password": password,
        "tenant-name": "demo",
        "domain-name": "Default",
        "region": REGION,
    }
    return render(
        {
            "Global": login,
            "Networking": {"internal-network-name": "private", "public-network-name": "public"},
            "LoadBalancer": {"subnet-id": ids["subnet"], "floating-network-id": ids["external_network"]},
            "Route": {"router-id": ids["router"]},
            # There is no metadata service to ask.
            "Metadata": {"search-order": "configDrive"},
        }
    )
