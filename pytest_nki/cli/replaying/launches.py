"""Runs a kept launch again."""

import bdb
import contextlib
import functools
import pdb
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_nki.artifacts import kept_format
from pytest_nki.artifacts.kept_format import KeptLaunch, Origin
from pytest_nki.artifacts.outputs import returned_arrays, same_arrays, same_bits, written_name
from pytest_nki.artifacts.reading import KeptFolder
from pytest_nki.backends.producer import Producer
from pytest_nki.backends.runner import Runner
from pytest_nki.cli.replaying.debugger import run_stopping_at
from pytest_nki.cli.replaying.verdict import Replayed
from pytest_nki.core.device import parse_device
from pytest_nki.core.dtypes import Array
from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.waivers import moved_waivers
from pytest_nki.transport.current_source import unpack_on_current_source
from pytest_nki.transport.packed import PackedCall
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import unpack_call


@dataclass(frozen=True)
class Replayer:
    folder: KeptFolder
    runner: Runner
    scratch: Path
    current_root: Path | None  # None: the kept source

    def replay(self, kept: KeptLaunch) -> Replayed:
        try:
            with self._launch(kept) as (launch, inputs):
                before = {name: array.copy() for name, array in inputs.items()}
                result = self.runner.run(launch)
            kept_outputs = self.folder.outputs(kept)
        except NkiError as error:
            return Replayed(kept, error.diagnostics, {}, same_outputs=False)
        outputs = returned_arrays(result.outputs) | {
            written_name(name): array
            for name, array in inputs.items()
            if written_name(name) in kept_outputs or not same_bits(array, before[name])
        }
        return Replayed(kept, result.diagnostics, outputs, same_arrays(outputs, kept_outputs))

    def could_recur(self, kept: KeptLaunch, code: str) -> bool:
        device = self.runner.device(kept.device)
        if device.backend == kept.backend and not self.folder.test.used_compiler:
            return True
        return code != "worker-crash" and self.runner.looks_for(device, code)

    def producer(self, replayed: Replayed, origin: Origin) -> Producer:
        kept, root = replayed.kept, self.runner.settings.root

        def packed() -> PackedCall:
            if self.current_root is None:
                return self.folder.call(kept)
            with self._launch(kept) as (launch, _):
                return pack_call(launch.kernel, launch.args, launch.kwargs)

        return Producer(
            self.runner,
            replace(kept, backend=self.runner.device(kept.device).backend),
            origin,
            replayed.outputs[origin.output],
            packed,
            self._old_root if self.current_root is None else root,
            root,
        )

    @property
    def _old_root(self) -> Path:
        return Path(str(self.folder.test.settings.get("root", "/")))

    def debug(self, replayed: Replayed) -> None:
        """Open pdb where the kernel raised, else at the line of its fault, else at its start."""
        with contextlib.suppress(bdb.BdbQuit):
            with self._launch(replayed.kept, timed=False) as (launch, _):
                result = self.runner.run(launch) if replayed.errors else LaunchResult()
                if result.exception is not None and result.errors[0].code == "kernel-exception":
                    pdb.post_mortem(result.exception.__traceback__)
                    return
            line = replayed.errors[0].location if replayed.errors else None
            with self._launch(replayed.kept, timed=False) as (launch, _):
                run_stopping_at(line, functools.partial(self.runner.run, launch))

    @contextlib.contextmanager
    def _launch(
        self, kept: KeptLaunch, *, timed: bool = True
    ) -> Iterator[tuple[Launch, dict[str, Array]]]:
        if kept.not_replayable:
            message = f"the call could not be kept: {kept.not_replayable}"
            raise setup_error("bad-stored-file", message)
        packed = self.folder.call(kept)
        options = kept.options if timed else replace(kept.options, timeout=None)
        if self.current_root is None:
            unpacking = unpack_call(packed)
        else:
            unpacking = unpack_on_current_source(packed, self._old_root, self.current_root)
            waivers = moved_waivers(options.allow, self._old_root, self.current_root)
            options = replace(options, allow=waivers)
        neff = self.folder.launch_file(kept, kept_format.LOADED_NEFF_FILE)
        with unpacking as call:
            launch = Launch(
                call.kernel,
                call.args,
                call.kwargs,
                self.runner.device(parse_device(kept.device)),
                functools.cache(lambda: Path(tempfile.mkdtemp(dir=self.scratch))),
                options,
                self.runner.settings,
                mode="compile" if kept.mode == "compile" else "run",
                neff=neff if call.kernel is None else None,
                test_id=self.folder.test.test_id,
                progress=print,
            )
            yield launch, packed.arrays
