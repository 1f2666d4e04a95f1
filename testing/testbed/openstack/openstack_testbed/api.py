"""Just enough of an OpenStack client to seed the cloud."""

import json
import urllib.error
import urllib.request
from typing import Any

from . import TestbedError
from .services import KEYSTONE, NEUTRON, Service

CALL_SECONDS = 120

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Session:
    """A user, logged in to the project of the same name."""

    def __init__(self, user: str, password: str) -> None:
        self._token = ""
        domain = {"id": "default"}
        credentials = {"user": {"name": user, "password": password, "domain": domain}}
        auth = {
            "identity": {"methods": ["password"], "password": credentials},
            "scope": {"project": {"name": user, "domain": domain}},
        }
        token = self.call("POST", KEYSTONE, "/auth/tokens", {"auth": auth})["token"]
        self.project_id: str = token["project"]["id"]
        self.user_id: str = token["user"]["id"]

    def call(self, method: str, service: Service, path: str, body: object = None) -> Any:
        """Sends bytes as they are and any other body as JSON, and returns the decoded answer."""
        content_type = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"X-Auth-Token": self._token, "Content-Type": content_type}
        request = urllib.request.Request(service.url + path, data, headers, method=method)
        try:
            with _OPENER.open(request, timeout=CALL_SECONDS) as response:
                self._token = response.headers.get("X-Subject-Token", self._token)
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise TestbedError(
                f"{method} {request.full_url}: {error.code} {error.read().decode()}"
            ) from error

    def create(self, service: Service, kind: str, /, **fields: object) -> str:
        """Creates an object, and returns its ID."""
        path = f"/v2.0/{kind}s" if service is NEUTRON else f"/{kind}s"
        return str(self.call("POST", service, path, {kind: fields})[kind]["id"])
