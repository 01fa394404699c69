# Copy to .github/workflows/kernels.yml, then edit `env` and the lines marked EDIT.
name: kernels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # pytest-nki is not on PyPI. Give a path (here, a submodule) or git+https://...@COMMIT.
  PLUGIN_SOURCE: ./third_party/pytest-nki
  TESTS: tests
  # Pin both: a NEFF is reused only where the SDK's versions are the same.
  NKI: nki
  COMPILER: neuronx-cc==2.*
  NEURON_INDEX: https://pip.repos.neuron.amazonaws.com
  PYTHON_VERSION: "3.12"

jobs:
  emulator:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        device: [inf2, trn1, trn2, trn3]
    env:
      DEVICE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - run: python -m pip install "$PLUGIN_SOURCE" pytest-xdist  # EDIT: add what your tests import
      - name: Test on the emulator
        run: >-
          python -m pytest "$TESTS" -n auto --nki-device="$DEVICE" --nki-backend=emulator
          --nki-require=emulator --nki-json="reports/emulator-$DEVICE.json"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-emulator-${{ matrix.device }}
          path: reports/
          overwrite: true
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: failures-emulator-${{ matrix.device }}
          path: nki-artifacts/
          if-no-files-found: ignore
          overwrite: true

  compile:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        device: [inf2, trn1, trn2, trn3]
    env:
      DEVICE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - name: Install
        run: |
          python -m pip install "$PLUGIN_SOURCE" pytest-xdist  # EDIT: add what your tests import
          python -m pip install "$NKI" "$COMPILER" --extra-index-url="$NEURON_INDEX"
      - uses: actions/cache/restore@v5
        with:
          path: neff-cache
          key: neff-${{ matrix.device }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: neff-${{ matrix.device }}-
      - name: Compile what the cache lacks
        run: >-
          python -m pytest "$TESTS" -n auto --nki-device="$DEVICE" --nki-compile-only
          --nki-cache-dir=neff-cache --nki-json="reports/compile-$DEVICE.json"
      # Also after a failure: one broken kernel should not cost the others their NEFFs.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: neff-cache
          key: neff-${{ matrix.device }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        with:
          name: neff-cache-${{ matrix.device }}
          path: neff-cache/
          include-hidden-files: true
          retention-days: 3
          overwrite: true
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-compile-${{ matrix.device }}
          path: reports/
          overwrite: true
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: failures-compile-${{ matrix.device }}
          path: nki-artifacts/
          if-no-files-found: ignore
          overwrite: true

  device:
    needs: [emulator, compile]
    # Skips pull requests from forks. For a public repository, also require approval for their runs.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    # Each runner has the Neuron driver and runtime library, and its family as a label.
    runs-on: [self-hosted, "${{ matrix.device }}"]
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        device: [inf2, trn1, trn2, trn3]  # EDIT: the families that you have runners for
    env:
      DEVICE: ${{ matrix.device }}
      LD_LIBRARY_PATH: /opt/aws/neuron/lib
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
          persist-credentials: false
      - name: Install
        run: |
          "python$PYTHON_VERSION" -m venv --clear "$RUNNER_TEMP/venv"
          export PATH="$RUNNER_TEMP/venv/bin:$PATH"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
          python -m pip install "$PLUGIN_SOURCE" pytest-xdist  # EDIT: add what your tests import
          python -m pip install "$NKI" "$COMPILER" nrtpy --extra-index-url="$NEURON_INDEX"
      - uses: actions/download-artifact@v7
        with:
          name: neff-cache-${{ matrix.device }}
          path: neff-cache
      - name: Test on the device
        run: >-
          python -m pytest "$TESTS" -n auto --maxprocesses=32 --nki-device="$DEVICE"
          --nki-backend=neuron --nki-require=neuron --nki-cache-dir=neff-cache
          --nki-json="reports/device-$DEVICE.json"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report-device-${{ matrix.device }}
          path: reports/
          overwrite: true
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: failures-device-${{ matrix.device }}
          path: nki-artifacts/
          if-no-files-found: ignore
          overwrite: true

  matrix:
    needs: [emulator, compile, device]
    # A skipped job satisfies a required check, so this one runs whatever became of the others.
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: true
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - run: python -m pip install "$PLUGIN_SOURCE"
      - uses: actions/download-artifact@v7
        with:
          pattern: report-*
          path: reports
          merge-multiple: true
      - name: Merge the reports
        run: pytest-nki matrix reports --html=matrix.html --json=matrix.json
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: matrix
          path: |
            matrix.html
            matrix.json
          overwrite: true
      - name: Fail if a job ended without a report
        if: contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')
        run: exit 1
