"""The services' configuration."""

import secrets
from collections.abc import Mapping

from .database import connection
from .layout import Layout
from .services import HOST, KEYSTONE, REGION, SERVICES

Section = Mapping[str, object]
Ini = Mapping[str, Section]

AMPHORA_IMAGE = "amphora"
FLAVOR_ID = "1"


def render(*layers: Ini) -> str:
    """An INI file, in which later layers add to earlier ones."""
    merged: dict[str, dict[str, object]] = {}
    for layer in layers:
        for name, section in layer.items():
            merged.setdefault(name, {}).update(section)
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in section.items())
        for name, section in merged.items()
    )


def write_support_files(layout: Layout) -> None:
    """Keystone's key, and the entry point by which Neutron finds the port binder."""
    layout.write("keys/0", secrets.token_urlsafe(32) + "=")
    binder = layout.plugins / "binder-1.dist-info"
    layout.write(binder / "METADATA", "Name: binder\nVersion: 1\n")
    layout.write(
        binder / "entry_points.txt",
        render({"neutron.ml2.mechanism_drivers": {"binder": f"{__package__}.port_binder:PortBinder"}}),
    )


def write_service_files(layout: Layout, admin_password: str, amphora_network: str = "") -> None:
    auth = {
        "auth_type": "password",
        "auth_url": KEYSTONE.url,
        "username": "admin",
        "password": admin_password,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
        "region_name": REGION,
    }
    specific: dict[str, Ini] = {
        "keystone": _keystone(),
        "glance": _glance(layout),
        "placement": {"placement_database": connection("placement")},
        "nova": _nova(auth),
        "neutron": _neutron(layout, auth),
        "octavia": _octavia(auth, amphora_network),
        "cinder": _cinder(layout, auth),
    }
    for name in SERVICES:
        text = render(_common(layout, auth), {"database": connection(name)}, specific[name])
        layout.write(layout.config(name), text)


def _common(layout: Layout, auth: Section) -> Ini:
    return {
        "DEFAULT": {
            "host": "testbed",
            "transport_url": "fake:/",
            "state_path": layout.run,
            "use_stderr": True,
        },
        "api": {"response_validation": "ignore"},
        "oslo_concurrency": {"lock_path": layout.run},
        "oslo_messaging_notifications": {"driver": "noop"},
        "keystone_authtoken": {
            **auth,
            "www_authenticate_uri": KEYSTONE.url,
            # No cache, so that a revoked token is refused at once.
            "token_cache_time": -1,
            "service_token_roles": "admin",
            "service_token_roles_required": True,
        },
    }


def _keystone() -> Ini:
    return {
        "identity": {"password_hash_rounds": 4},
        "cache": {"enabled": True, "backend": "oslo_cache.dict"},
        "fernet_tokens": {"key_repository": "keys"},
        "fernet_receipts": {"key_repository": "keys"},
        "credential": {"key_repository": "keys"},
    }


def _glance(layout: Layout) -> Ini:
    stores = ("file", "os_glance_staging_store", "os_glance_tasks_store")
    paste = layout.installation.etc / "glance/glance-api-paste.ini"
    return {
        "DEFAULT": {"enabled_backends": "file:file", "enabled_import_methods": "[]"},
        "glance_store": {"default_backend": "file"},
        "paste_deploy": {"flavor": "keystone", "config_file": paste},
        **{store: {"filesystem_store_datadir": layout.run / store} for store in stores},
    }


def _nova(auth: Section) -> Ini:
    return {
        "DEFAULT": {"compute_driver": "fake.FakeDriver", "my_ip": HOST},
        "api_database": connection("nova_api"),
        "quota": {"driver": "nova.quota.NoopQuotaDriver"},
        "vnc": {"enabled": False},
        # Neutron lets a server's port be deleted only with a service's token beside the user's.
        "service_user": {**auth, "send_service_user_token": True},
        "neutron": auth,
        "placement": auth,
        "cinder": auth,
        "compute": {"live_migration_wait_for_vif_plug": False},
    }


def _cinder(layout: Layout, auth: Section) -> Ini:
    etc = layout.installation.etc / "cinder"
    return {
        "DEFAULT": {
            "api_paste_config": etc / "api-paste.ini",
            "resource_query_filters_file": etc / "resource_filters.json",
            "my_ip": HOST,
            "enabled_backends": "fake",
            "backup_driver": "cinder.tests.unit.backup.fake_service.FakeBackupService",
            "scheduler_driver_init_wait_time": 1,
            # The services share a process, in which only the last one sends heartbeats.
            "service_down_time": 365 * 24 * 3600,
        },
        "fake": {"volume_driver": f"{__package__}.volume_driver.VolumeDriver", "target_helper": "fake"},
        "nova": auth,
    }


def _neutron(layout: Layout, auth: Section) -> Ini:
    return {
        "DEFAULT": {
            "core_plugin": "ml2",
            "service_plugins": "router",
            "rpc_workers": 0,
            "api_paste_config": layout.installation.etc / "neutron/api-paste.ini",
            "dhcp_agent_notification": False,
        },
        "ml2": {
            "type_drivers": "flat,vxlan",
            "project_network_types": "vxlan",
            "mechanism_drivers": "binder",
            "extension_drivers": "port_security",
        },
        "ml2_type_vxlan": {"vni_ranges": "1:200"},
        "quotas": {"quota_port": -1, "quota_security_group": -1, "quota_security_group_rule": -1},
        "nova": auth,
        "placement": auth,
    }


def _octavia(auth: Section, amphora_network: str) -> Ini:
    return {
        "oslo_messaging": {"topic": "octavia"},
        "api_settings": {"enabled_provider_drivers": "amphora:Amphora,octavia:Amphora"},
        "certificates": {
            "cert_manager": "noop_cert_manager",
            "ca_certificate": "ca.pem",
            "ca_private_key": "ca.key",
        },
        "controller_worker": {
            "amphora_driver": "amphora_noop_driver",
            # Real compute and network drivers: the no-op ones invent a VIP port that Neutron does not
            # know, and no floating IP could be attached to it.
            "compute_driver": "compute_nova_driver",
            "network_driver": "allowed_address_pairs_driver",
            "image_driver": "image_glance_driver",
            "amp_image_tag": AMPHORA_IMAGE,
            "amp_flavor_id": FLAVOR_ID,
            "amp_boot_network_list": amphora_network,
            "amp_active_wait_sec": 1,
            "amp_active_retries": 120,
            "client_ca": "ca.pem",
        },
        "service_auth": auth,
        "neutron": auth,
    }
