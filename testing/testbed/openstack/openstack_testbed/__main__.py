"""The command line."""

import argparse
import os
import sys
from pathlib import Path

from . import TestbedError, cloud, install
from .layout import Installation, Layout


def main() -> None:
    parser = argparse.ArgumentParser(prog="openstack_testbed")
    commands = parser.add_subparsers(dest="command", required=True)
    installer = commands.add_parser("install", help="install OpenStack; the one step that needs a network")
    installer.add_argument("installation", type=Path)
    server = commands.add_parser("serve", help="run a freshly seeded cloud until this process is killed")
    server.add_argument("installation", type=Path)
    server.add_argument("run", type=Path, help="an empty directory; seed.json appears in it when ready")
    args = parser.parse_args()

    installation = Installation(args.installation.resolve())
    if args.command == "install":
        install.install(installation)
    else:
        os.environ["PATH"] += ":/usr/sbin"
        cloud.serve(Layout(installation, args.run.resolve()))


if __name__ == "__main__":
    try:
        main()
    except TestbedError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted")
