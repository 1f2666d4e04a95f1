name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    # The tests need Debian's packages, and start a kubelet and containerd in namespaces of their own.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size=4g
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The upgrade tests build earlier releases from the history.
          fetch-depth: 0
      - run: apt-get update -qq && apt-get install -qq --yes iproute2
      - run: git config --global --add safe.directory "$PWD" && .ci/run
