name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ringsync
            ~/.cache/uv
            ~/.cargo/registry
            kernel/target
          key: ${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('requirements.lock', 'kernel/Cargo.lock', 'bulk_io/testing/java.py') }}
      - run: .ci/run

  wheels:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64}
          - {runner: ubuntu-24.04-arm, target: aarch64}
          - {runner: macos-15, target: aarch64}
          - {runner: macos-15-intel, target: x86_64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # One abi3 wheel serves Python 3.11 and every later version.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --out dist
      - run: scripts/try-package dist/ringsync-*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
