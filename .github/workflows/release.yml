name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: packaging/build-release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist/

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: pipx install ./rxe-*_"$(uname -m)".whl
      - run: rxe perf
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo apt-get update && sudo apt-get install -y rdmacm-utils
      - run: rxe lab -- sh -c 'rxe on 1 rping -s -C 5 & sleep 1; rxe on 2 rping -c -a host1 -C 5 -V'

  publish:
    if: github.ref_type == 'tag'
    needs: try
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: sha256sum rxe-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes rxe-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
