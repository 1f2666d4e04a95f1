# Publishes the images, the chart and the command-line archives for a tag such as v0.1.0.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # The images take their libraries and tools from this system's packages.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag, the crates and the chart have one version
        run: |
          grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          cargo xtask manifests --check
      - run: cargo xtask image
      - run: cargo xtask archive
      - name: Run the archive's program
        run: |
          tar -xzf target/dist/*.tar.gz --strip-components=1 --directory "$RUNNER_TEMP"
          "$RUNNER_TEMP/kubemoor" --version
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.arch }}
          path: target/dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          podman login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push each image, for both architectures under one tag
        run: |
          for name in kubemoor kubemoor-csi-node; do
            podman manifest create "$name-list"
            for arch in amd64 arm64; do
              skopeo copy "oci-archive:dist/$name-$arch.oci.tar" "docker://$REGISTRY/$name:$VERSION-$arch"
              podman manifest add "$name-list" "docker://$REGISTRY/$name:$VERSION-$arch"
            done
            podman manifest push "$name-list" "docker://$REGISTRY/$name:$VERSION"
          done
      - name: Push the chart, and fill in the manifests, with those images
        run: |
          sed --in-place "s|^  repository: \"\"$|  repository: $REGISTRY/kubemoor|" charts/kubemoor/values.yaml
          helm package charts/kubemoor --destination dist
          helm push "dist/kubemoor-$VERSION.tgz" "oci://$REGISTRY/charts"
          for file in deploy/*.yaml; do
            sed --expression '1,3d' --expression "s|localhost/kubemoor|$REGISTRY/kubemoor|" "$file" >"dist/${file##*/}"
          done
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: >-
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          dist/*.tar.gz dist/*.sha256 dist/*.tgz dist/*.yaml
