"""Gives each launch its program: from this run's memory, from the cache, or by compiling."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_nki import __version__
from pytest_nki.backends.emulated import EmulatorBackend
from pytest_nki.backends.neuron import profiles
from pytest_nki.backends.neuron.cache import NeffCache, cache_folder
from pytest_nki.backends.neuron.compile_job import Built, CompileJob
from pytest_nki.backends.neuron.environment import allows_older_neffs, compile_variables
from pytest_nki.backends.neuron.leases import Lease
from pytest_nki.backends.neuron.outline import trace_outputs
from pytest_nki.backends.neuron.program import Interface, Program, arrays_of
from pytest_nki.backends.neuron.returns import Layout, Returns, return_statements
from pytest_nki.backends.neuron.sdk import Sdk
from pytest_nki.backends.workers import named_files
from pytest_nki.backends.workers.sdk_calls import without_partials
from pytest_nki.core.device import DEVICES, family_of
from pytest_nki.core.directives import LEGACY_FLAGS
from pytest_nki.core.errors import NkiError, setup_error
from pytest_nki.core.kernel import Kernel
from pytest_nki.core.launch import Launch, LaunchResult
from pytest_nki.core.plain_data import from_plain, to_plain
from pytest_nki.core.settings import LaunchOptions
from pytest_nki.diagnostics.neff import NeffInfo, NeffTensor, read_neff
from pytest_nki.transport.fingerprint import digest_of, fingerprint
from pytest_nki.transport.packing import pack_call

_SDK_PARTS = ("nki", "neuronx-cc")


class Compiler:
    def __init__(self, sdk: Sdk, lease_core: Callable[[Launch], Lease]) -> None:
        self._sdk = sdk
        self._lease_core = lease_core
        self._programs: dict[str, Program] = {}
        self._emulator = EmulatorBackend()

    @cached_property
    def _store(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="pytest-nki-neffs-", ignore_cleanup_errors=True)

    def close(self) -> None:
        self._programs.clear()
        self._emulator.close()
        if store := vars(self).pop("_store", None):
            store.cleanup()

    def compile(
        self, launch: Launch, result: LaunchResult, before_compiling: Callable[[], object]
    ) -> Program:
        """Also tells ``result`` whether the NEFF is fresh."""
        assert launch.kernel is not None
        settings = launch.settings
        facts = self._sdk.require_compiler(settings.compiler_python, legacy=launch.kernel.legacy)
        versions = {name: text for name, text in facts.versions.items() if name in _SDK_PARTS}
        result.versions |= versions
        variables = profiles.for_compiler(settings.profile) | compile_variables(launch)
        packed = pack_call(launch.kernel, launch.args, launch.kwargs)
        files = named_files.checksums(variables | _flags_on(launch.kernel))
        inputs: list[object] = [sorted(variables.items()), *([files] if files else [])]
        tensors = {id(array) for array in arrays_of(launch).values()}
        bound = [name for name, array in packed.arrays.items() if id(array) in tensors]
        call = digest_of(packed, inputs, bound)
        earlier = launch.compiled
        if isinstance(earlier, Program) and earlier.call == call and earlier.neff.exists():
            return earlier
        result.notices += _overridden_targets(launch.kernel, launch.device.name)

        def program_of(neff: bytes, interface: Interface) -> Program:
            prints = "device_print" in packed.mentions
            return Program(self._keep(neff), interface, versions, call=call, prints=prints)

        def build() -> tuple[Built, Interface]:
            before_compiling()
            job = CompileJob(
                launch,
                packed,
                variables,
                launch.folder(),
                lambda: self._lease_core(launch),
                lambda: self._compiles_anything(launch),
            )
            built = job.run()
            result.notices += built.notices
            result.neff_cached = False
            return built, self._without_doubt(_interface_of(built, launch), launch)

        key = None
        if not settings.no_cache:
            doubts = _version_doubts(versions, legacy=launch.kernel.legacy)
            doubts += [
                f"its flags name {path}, which is no file that can be read"
                for path, checksum in files.items()
                if checksum is None
            ]
            python = facts.versions["python"].rpartition(".")[0]
            context = [__version__, facts.versions | {"python": python}, *inputs]
            has_lines = variables.get("NKI_DEBUG_INFO", "").lower() not in ("", "0", "false")
            key = None if doubts else fingerprint(packed, context, positions=has_lines)
            if key is None:
                reason = next(iter([*doubts, *packed.doubts]), "its inputs are not all known")
                result.notices.append(f"{launch.name} is compiled at every launch: {reason}")
        if key is None:
            built, interface = build()
            return program_of(built.neff.read_bytes(), interface)
        if self._has(key):
            result.neff_cached = True
        else:
            self._programs[key] = program_of(*self._through_cache(key, launch, result, build))
        return self._programs[key]

    def adopt(self, launch: Launch) -> Program:
        """The program of a NEFF that the user already has."""
        assert launch.neff is not None
        info = read_neff(launch.neff)
        _check_target(info, launch, str(launch.neff))
        neff = self._keep(launch.neff.read_bytes())
        interface = Interface(info.lnc, info.inputs, info.outputs)
        names = tuple(tensor.name for tensor in info.outputs)
        if names:
            interface = replace(interface, returns=Returns([Layout(len(names) > 1, names)]))
        return self._programs.setdefault(str(neff), Program(neff, interface, info.versions))

    def probe_program(
        self, launch: Launch, options: LaunchOptions, may_lease: bool = False
    ) -> Program:
        """A kernel that copies its input, compiled for the launch's device with these options."""
        plain = replace(launch, kernel=None, neff=Path("probe"), options=options)
        variables = compile_variables(plain)
        key = f"probe {sorted(variables.items())}"
        if not self._has(key):
            self._sdk.require_compiler(launch.settings.compiler_python)
            with tempfile.TemporaryDirectory(prefix="pytest-nki-probe-") as folder:
                lease = (lambda: self._lease_core(plain)) if may_lease else None
                built = CompileJob(plain, None, variables, Path(folder), lease).run()
                neff = self._keep(built.neff.read_bytes())
                self._programs[key] = Program(neff, _interface_of(built, plain), {})
        return self._programs[key]

    def _compiles_anything(self, launch: Launch) -> bool:
        if launch.kernel is not None and launch.kernel.legacy:
            return True  # the probe is written for the current API, which this SDK may lack
        try:
            self.probe_program(launch, launch.options, may_lease=True)
        except NkiError:
            return False
        return True

    def _without_doubt(self, interface: Interface, launch: Launch) -> Interface:
        names = [tensor.name for tensor in interface.outputs]
        if interface.returns.leave_doubt(names) and (seen := trace_outputs(self._emulator, launch)):
            layout, tensors = seen
            returns = replace(interface.returns, traced=layout)
            return replace(interface, returns=returns, traced=tensors)
        return interface

    def _through_cache(
        self,
        key: str,
        launch: Launch,
        result: LaunchResult,
        build: Callable[[], tuple[Built, Interface]],
    ) -> tuple[bytes, Interface]:
        with NeffCache(cache_folder(launch.settings)).entry(key, on_wait=launch.progress) as entry:
            if entry.hit is not None:
                result.neff_cached = True
                return entry.hit.neff, from_plain(Interface, entry.hit.metadata["interface"])
            built, interface = build()
            entry.store(built.neff, {"kernel": launch.name, "interface": to_plain(interface)})
            if entry.problem:
                result.notices.append(entry.problem)
        return built.neff.read_bytes(), interface

    def _has(self, key: str) -> bool:
        """Whether the NEFF is still there: a cleaner of temporary files may have removed it."""
        return key in self._programs and self._programs[key].neff.exists()

    def _keep(self, neff: bytes) -> Path:
        path = Path(self._store.name, hashlib.sha256(neff).hexdigest()[:24], "kernel.neff")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(neff)
        return path


def _flags_on(kernel: Kernel) -> dict[str, str]:
    """The kernel's own flags as a variable, so that the files they name get checksums too."""
    flags = [str(each.kwargs.get(LEGACY_FLAGS) or "") for each in kernel.directives]
    return {LEGACY_FLAGS: " ".join(flags)}


def _overridden_targets(kernel: Kernel, device: str) -> list[str]:
    targets = (each.kwargs.get("platform_target") for each in kernel.directives)
    return [
        f"{kernel.name} asks for platform_target={target!r}, and was compiled for {device}"
        for target in targets
        if target and family_of(str(target)) != device
    ]


def _version_doubts(versions: dict[str, str], *, legacy: bool) -> list[str]:
    needed = ("neuronx-cc",) if legacy else _SDK_PARTS
    return [f"the version of {name} is unknown" for name in needed if name not in versions]


def _interface_of(built: Built, launch: Launch) -> Interface:
    interface = Interface(launch.options.lnc)
    try:
        info = read_neff(built.neff)
    except NkiError:
        pass  # AWS may change the format; the runtime then describes the tensors
    else:
        _check_target(info, launch, f"the NEFF of {launch.name}")
        interface = Interface(info.lnc, info.inputs, info.outputs)
    statements, reported = [], None
    if launch.kernel is not None:
        statements = return_statements(without_partials(launch.kernel, (), {})[0].function)
    if built.report:
        outputs = tuple(from_plain(NeffTensor, each) for each in built.report["outputs"])
        items: list[str | None] = [tensor.name for tensor in outputs]
        for position in built.report["none_positions"]:
            items.insert(position, None)
        reported = Layout(built.report["is_tuple"] or len(items) > len(outputs), tuple(items))
        interface = replace(interface, outputs=outputs)
    return replace(interface, returns=Returns(statements, reported), estimate_us=built.estimate_us)


def _check_target(info: NeffInfo, launch: Launch, subject: str) -> None:
    device = launch.device
    is_older = info.target in DEVICES and DEVICES[info.target].generation < device.generation
    is_allowed = is_older and launch.kernel is None and allows_older_neffs(launch)
    if not (info.runs_on(device.name) or is_allowed) or info.lnc > device.max_lnc:
        raise setup_error(
            "bad-argument",
            f"{subject} was built for {info.target} at LNC {info.lnc}, "
            f"and cannot run on {device.name}",
            f"compile it for {device.name}"
            + (", or try it with NEURON_RT_ALLOW_LEGACY_NEFF=TRUE" if is_older else ""),
        )
