"""The stand-in's runtime library: exclusive cores, logs on raw descriptors, dumps and profiles."""

import atexit
import fcntl
import functools
import importlib.util
import json
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

import standin

ARCHITECTURES = {"inf2": "v2", "trn1": "v2", "trn2": "v3", "trn3": "v4"}
STATUSES = {
    "NRT_FAILURE": 1,
    "NRT_INVALID": 2,
    "NRT_RESOURCE": 4,
    "NRT_TIMEOUT": 5,
    "NRT_EXEC_UNIT_UNRECOVERABLE": 101,
    "NRT_EXEC_COMPLETED_WITH_NUM_ERR": 1003,
    "NRT_EXEC_OOB": 1006,
    "NRT_EXEC_HW_ERR_NC_UE": 1202,
    "NRT_EXEC_HW_ERR_DMA_ABORT": 1203,
}
ACCOUNTS = {
    "NRT_EXEC_OOB": "failed to run scatter/gather (indirect memory copy via vector DGE), "
    "due to out-of-bound access. model name = kernel.neff.",
    "NRT_TIMEOUT": "execution timeout (1000 ms) on model kernel.neff",
}
DUMP_WRITER = """
import pathlib, sys, time
folder, kind, pid, text = pathlib.Path(sys.argv[1]), *sys.argv[2:]
time.sleep(0.4 if kind == "late" else 0)
folder.mkdir(parents=True, exist_ok=True)
state, log = {"empty": (b"", ""), "cut": (b"x", text[:-20])}.get(kind, (bytes(2048), text))
(folder / f"i-0-nd0-nc0-pid-{pid}-tid-{pid}-lid-0").write_bytes(state)
(folder / f"i-0-nrt-pid-{pid}.log").write_text(log)
"""


class NrtError(RuntimeError):
    pass


def log(message, descriptor=2):
    stamp = time.strftime("%Y-%b-%d %H:%M:%S")
    line = f"{stamp}.{time.time_ns() % 10**6:06} {os.getpid()}:{os.getpid()} ERROR  {message}\n"
    os.write(descriptor, line.encode())
    return line


def error(status, detail):
    name = "UNKNOWN STATUS" if STATUSES[status] == 101 else status  # which nrtpy's table lacks
    return NrtError(f"NRT Error {name}({STATUSES[status]}): {detail}")


class Runtime:
    def __init__(self):
        self.host = standin.host()
        self.variables = dict(os.environ)  # read once
        wide = self.host["family"] in ("trn2", "trn3")
        self.lnc = int(self.variables.get("NEURON_LOGICAL_NC_CONFIG", 2)) if wide else 1
        self.locks, self.executed, self.faulted, self.device = [], [], False, None
        self.timeout = int(self.variables.get("NEURON_RT_EXEC_TIMEOUT", 30))
        self.communicator = None
        if "driver" in self.host["missing"]:
            self.refuse("TDRV:tdrv_get_dev_info  Unable to determine Neuron Driver version.")
        count = self.host["cores"] // self.lnc
        first, _, last = self.variables.get("NEURON_RT_VISIBLE_CORES", f"0-{count - 1}").partition(
            "-"
        )
        if "device" in self.host["missing"] or int(last or first) >= count:
            self.refuse("TDRV:tdrv_get_dev_info  No neuron device available")
        self.cores = list(range(int(first) * self.lnc, (int(last or first) + 1) * self.lnc))
        for core in self.cores:
            self.take(core)
        neuron = {key: text for key, text in self.variables.items() if key.startswith("NEURON_")}
        loaded = {name: bool(importlib.util.find_spec(name)) for name in ("pytest", "ml_dtypes")}
        standin.record(
            "init", cores=self.cores, variables=neuron, can_import=loaded, python=sys.version
        )
        atexit.register(self.close)

    def refuse(self, message):
        log(message)
        self.release()
        raise error("NRT_FAILURE", "Failed to initialize NRT runtime")

    def take(self, core):
        lock = os.open(standin.STATE / f"core-{core}", os.O_RDWR | os.O_CREAT)
        self.locks.append(lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            standin.record("busy", core=core)
            self.refuse("NRT:nrt_init  NeuronCore(s) not available - Requested:1 Available:0")
        os.pwrite(lock, str(os.getpid()).ljust(12).encode(), 0)

    def release(self):
        while self.locks:
            os.close(self.locks.pop())

    def close(self):
        if not self.locks:
            return
        if self.variables.get("NEURON_RT_INSPECT_ENABLE") == "1":
            self.write_profile()
        if self.device:
            self.device.communicate()
        standin.record("close", cores=self.cores)
        self.release()

    def write_profile(self):
        root = self.variables.get("NEURON_RT_INSPECT_OUTPUT_DIR", "output")
        folder = Path(root, f"i-0_pid_{os.getpid()}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "ntrace.pb").write_bytes(b"system")
        warmup = int(self.variables.get("NEURON_RT_INSPECT_DEVICE_PROFILE_NUM_WARMUP", 0))
        wanted = self.variables.get("NEURON_RT_INSPECT_DEVICE_PROFILE", "0") != "0"
        if wanted and len(self.executed) > warmup:
            (folder / "1234_vnc_0.ntff").write_bytes(b"device")

    def load(self, path):
        try:
            program = json.loads(
                standin.neff_builder().read_member(Path(path).read_bytes(), "program")
            )
        except Exception:
            raise error("NRT_FAILURE", "Failed to load model") from None
        standin.record("load", kernel=program["name"])
        built, here = (ARCHITECTURES[each] for each in (program["target"], self.host["family"]))
        allows_older = self.variables.get("NEURON_RT_ALLOW_LEGACY_NEFF") == "TRUE"
        if built != here and not (allows_older and built < here):
            log(f"NMGR:dlr_kelf_load  NEFF arch: {built}, instance arch: {here}")
        elif program["lnc"] != self.lnc:
            log("NRT:nrt_load_util  Mismatch detected between Runtime configuration and NEFF.")
        else:
            return program
        raise error("NRT_INVALID", "Failed to load model")

    def join(self, rank, world_size):
        from standin.network import Communicator

        root = self.variables.get("NEURON_RT_ROOT_COMM_ID")
        if not root:
            log("ENC:enc_init_global_comm  NEURON_RT_ROOT_COMM_ID is not set")
            raise error("NRT_FAILURE", "Failed to load model")
        standin.record("join", rank=rank, world_size=world_size, root=root, cores=self.cores)
        self.communicator = Communicator(root, rank, world_size, patience=120)

    def execute(self, program, inputs):
        began = time.monotonic()
        behaviours, name = standin.host()["execute"], program["name"]
        rank = self.communicator.rank if self.communicator else None
        behaviour = behaviours.get(f"{name}@{rank}") or behaviours.get(name, "")
        if behaviour.startswith("late:"):
            time.sleep(0.3)
            behaviour = behaviour.removeprefix("late:")
        standin.misbehave(behaviour)
        if behaviour == "kill-core":
            (standin.STATE / f"dead-{self.cores[0]}").touch()
        if self.faulted or (standin.STATE / f"dead-{self.cores[0]}").exists():
            status, outputs = "NRT_EXEC_HW_ERR_NC_UE", {}
        elif behaviour in STATUSES:
            status, outputs = behaviour, {}
        elif self.communicator:
            compute = functools.partial(self.compute, program)
            status, outputs = self.communicator.execute(inputs, compute, self.timeout)
        else:
            ((status, outputs),) = self.compute(program, [inputs])
        if behaviour == "miscompute":
            outputs["output_0"] = outputs["output_0"][::-1]
        self.executed.append(program["name"])
        folder = self.variables.get("NEURON_RT_DEBUG_OUTPUT_DIR")
        if folder and "device_print" in json.dumps(program["manifest"]["files"]):
            printed = Path(folder, "tile", "core_0", str(len(self.executed) - 1))
            printed.mkdir(parents=True, exist_ok=True)
            (printed / "tensor").write_bytes(b"printed")
        facts = {"kernel": program["name"], "cores": self.cores, "status": status}
        standin.record("execute", seconds=time.monotonic() - began, **facts)
        if status != "NRT_SUCCESS":
            self.fault(status)
        return outputs

    def compute(self, program, inputs_by_rank):
        fail_on_nan = self.variables.get("NEURON_FAIL_ON_NAN") == "1"
        job = (program, inputs_by_rank, program["target"], self.lnc, self.timeout, fail_on_nan)
        narrow = re.search("bfloat16|float[48]|_mx", json.dumps(program))
        if not narrow or importlib.util.find_spec("ml_dtypes"):
            from standin.device import execute

            return execute(*job)
        if self.device is None:
            self.device = subprocess.Popen(
                [self.host["python"], "-m", "standin.device"],
                cwd=Path(standin.__file__).resolve().parent.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        pickle.dump(job, self.device.stdin)
        self.device.stdin.flush()
        return pickle.load(self.device.stdout)

    def fault(self, status):
        self.faulted = True
        account = ACCOUNTS.get(status, "execution failed")
        text = log(f"TDRV:exec_process_custom_notification  nd0:nc{self.cores[0]}: {account}")
        number = STATUSES[status]
        text += log(f"NRT:nrt_execute_repeat  Failed to execute model with status {number}", 1)
        folder = self.variables.get(
            "NEURON_RT_LOCAL_CORE_DUMP_DIRECTORY", str(standin.STATE / "dump")
        )
        if self.variables.get("NEURON_RT_S3_CORE_DUMP_PREFIX"):
            standin.record("upload")
        kind = standin.host()["dump"]
        if folder and kind != "none":
            arguments = [folder, kind, str(os.getpid()), text]
            writer = subprocess.Popen([sys.executable, "-S", "-c", DUMP_WRITER, *arguments])
            if kind != "late":
                writer.wait()
        raise error(status, "Failed to execute model")
