"""A stand-in for neuron-ls."""

import fcntl
import json
import os
import sys

import standin


def holders(cores):
    for core in range(cores):
        path = standin.STATE / f"core-{core}"
        if path.exists():
            with path.open() as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield int(lock.read())


host = standin.host()
if "device" in host["missing"]:
    sys.exit("no neuron device found")
if sys.argv[1:] != ["--json-output"]:
    sys.exit(f"unexpected arguments {sys.argv[1:]}")
wide = host["family"] in ("trn2", "trn3")
lnc = int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", 2)) if wide else 1
device = {
    "instance_type": f"{host['family']}.48xlarge",
    "neuron_device": 0,
    "bdf": "0000:00:1e.0",
    "connected_to": None,
    "nc_count": host["cores"] // lnc,
    "neuroncore_ids": list(range(host["cores"] // lnc)),
    "neuron_processes": [
        {"pid": pid, "command": "python serve.py", "neuron_runtime_version": "2.34.10"}
        for pid in set(holders(host["cores"]))
        if host["lists_processes"]
    ],
}
print(json.dumps([device | ({"logical_neuroncore_config": lnc} if wide else {})]), end="")
