"""A stand-in for neuronx-cc: wraps the traced kernel in a file with a NEFF's layout."""

import argparse
import json
import os
import sys
from pathlib import Path

import standin

NEFF_DTYPES = {"float8_e4m3": "float8e4", "float8_e5m2": "float8e5"}


def fail(message):
    """As the real one often does, it leaves the code in its log alone."""
    Path("log-neuron-cc.txt").write_text(f"2026-01-01T00:00:00Z ERROR 1 [neuronx-cc]: {message}\n")
    sys.exit(70)


def main():
    host = standin.host()
    if sys.argv[1:] == ["--version"]:
        print(f"NeuronX Compiler version {host['compiler_version']}", file=sys.stderr)
        return
    parser = argparse.ArgumentParser()
    for name in ("command", "source", "--target", "--lnc", "--output"):
        parser.add_argument(name)
    arguments, flags = parser.parse_known_args()
    program = json.loads(Path(arguments.source).read_text())
    target, lnc = arguments.target, int(arguments.lnc)
    variables = {key: text for key, text in os.environ.items() if key.startswith(("NKI", "NEURON"))}
    facts = {"target": target, "lnc": lnc, "flags": flags, "variables": variables}
    standin.record("compile", kernel=program["name"], options=program["options"], **facts)
    if Path(arguments.output).parent != Path(arguments.source).parent:
        sys.exit(f"neuronx-cc: error: unrecognized arguments: {' '.join(flags)}")
    for flag in flags:
        if flag.startswith("--config=") and not Path(flag.removeprefix("--config=")).is_file():
            sys.exit(f"neuronx-cc: error: cannot read {flag}")
    behaviour = host["compile"].get(program["name"]) or host["compile"].get("*", "")
    if behaviour.startswith("exit:"):
        _, status, message = behaviour.split(":", 2)
        print(message, file=sys.stderr)
        sys.exit(int(status))
    standin.misbehave(behaviour)
    marker = standin.STATE / "lost-a-file"
    if behaviour == "lose-file" or (behaviour == "lose-file-once" and not marker.exists()):
        marker.touch()
        fail(
            f"[NCC_EVRF059] Kernel file '{os.getcwd()}/71adab98/kernel_artifact' referenced by "
            "AwsNeuronCustomNativeKernel instruction does not exist on the host."
        )
    if behaviour.startswith("["):
        fail(behaviour)
    if lnc == 2 and target in ("trn1", "inf2"):
        fail("[NCC_EARG001] Illegal argument(s) - Unsupported Logical Neuron Core configuration")
    inputs, outputs = (
        {name: (shape, NEFF_DTYPES.get(dtype, dtype)) for name, (shape, dtype) in tensors.items()}
        for tensors in (program["inputs"], program["outputs"])
    )
    members = {"program": program | {"target": target, "lnc": lnc}}
    if behaviour == "new-format":
        members["kelf-0.json"] = None
    neff = standin.neff_builder().build_neff(
        inputs, outputs, target=target, lnc=lnc, members=members
    )
    estimates = [f"Time-aware simulation time: {21500 + 1000 * core}\n" for core in range(lnc)]
    Path("log-neuron-cc.txt").write_text("".join(estimates) + "Compiler status PASS\n")
    path = Path("sg00/graph.neff" if behaviour == "other-name" else "kernel.neff")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(neff)


main()
