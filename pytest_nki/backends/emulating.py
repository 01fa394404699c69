"""One launch on the emulator, in this process."""

from pytest_nki.core.launch import Launch, LaunchResult


def emulate_here(launch: Launch) -> LaunchResult:
    __tracebackhide__ = True
    from pytest_nki.emulator.execute import execute

    if launch.settings.alteration is None:
        return execute(launch)
    from pytest_nki.backends.alterations import run_altered

    return run_altered(execute, launch, launch.settings.alteration)
