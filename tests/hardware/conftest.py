"""The acceptance suite for a real instance: ``tox -e hardware -- --nki-runtime-python=...``.

Each test checks one thing that the neuron back end assumes and AWS does not document. Tests in
test_assumptions.py check what it only prefers: a failure there means that a fallback is in use.
"""

import pytest

from pytest_nki.backends.selection import host_family


@pytest.fixture(autouse=True)
def _on_hardware(nki_device):
    if nki_device.backend != "neuron":
        found = host_family()
        why = f"this run uses the {nki_device.backend}" if found else "this host has none"
        pytest.skip(f"needs a Neuron device, and {why}")
