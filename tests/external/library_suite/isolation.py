"""Runs each collected case in a forked process, within limits on its CPU time and memory."""

import os
import pickle
import resource
import shutil
import signal
import time
import traceback
from pathlib import Path
from unittest import mock

import pytest

from pytest_nki.core.codes import WAIVABLE_CODES
from pytest_nki.core.files import replacing, safe_name
from pytest_nki.core.plain_data import from_plain
from pytest_nki.core.records import TestRecord
from pytest_nki.plugin.usage import DEVICE_NAME
from tests.external.library_suite.results import Result, append_result

_POLL_SECONDS = 0.05


class IsolatedCases:
    """A pytest plugin. Forking saves each case the seconds that importing and collecting take."""

    def __init__(self, candidates, cases, folder, seconds, gib):
        """``cases`` is read one at a time, and gives only ``candidates``."""
        self._cases, self._folder, self._seconds, self._gib = cases, folder, seconds, gib
        self._functions = {case.partition("[")[0].rpartition("::")[2] for case in candidates}
        self._reports = []
        self.scratch = folder / f"scratch-{os.getpid()}"  # several runs may share the folder

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name):
        # Generating the cases of a function can take many seconds.
        return [] if name.startswith("test_") and name not in self._functions else None

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc):
        """Remember the parameters that their search for pairs finds, for the next run."""
        from test import conftest

        path = self._folder / "parameters" / safe_name(metafunc.definition.nodeid)
        generate = conftest.generate_parametrized_test_case

        def remembered(**options):
            if not path.exists():
                with replacing(path) as stream:
                    pickle.dump(generate(**options), stream)
            return pickle.loads(path.read_bytes())

        with mock.patch.object(conftest, "generate_parametrized_test_case", remembered):
            return (yield)

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if session.config.option.collectonly:
            return True
        items = {item.nodeid: item for item in session.items}
        for number, case in enumerate(self._cases, 1):
            if case not in items:
                result = Result(case, "failed", reason="it was not collected")
            else:
                result = self._on_first_device_that_fits(items[case])
            append_result(self._folder / "results.jsonl", result)
            cost = f"{result.cpu_seconds:.0f} s, {result.peak_gib:.1f} GiB"
            print(f"{number} {result.outcome} ({cost}) {case}", flush=True)
        return True

    def _on_first_device_that_fits(self, item):
        for device in ("trn2", "trn3"):
            result = Result(item.nodeid, "skipped", reason="it is for neither trn2 nor trn3")
            if item.get_closest_marker(device):
                result = self._past_its_findings(item, device)
            if result.outcome != "skipped":
                break
        return result

    def _past_its_findings(self, item, device):
        """A finding withholds the outputs, so waive it to learn whether they are right too."""
        waived = []
        while True:
            allowed = {code for code, *_ in waived}
            result = self._in_child(item, device, sorted(allowed))
            found = {code for code, *_ in result.errors}
            if not (found & WAIVABLE_CODES) - allowed:
                break
            waived += [each for each in result.errors if each[0] in WAIVABLE_CODES]
        result.waived = waived
        if waived and result.outcome == "passed":
            result.outcome = "passed if waived"
        return result

    def _in_child(self, item, device, allowed):
        scratch = self.scratch
        scratch.mkdir(exist_ok=True)
        answer = scratch / "result.pickle"
        if (child := os.fork()) == 0:
            try:
                answer.write_bytes(pickle.dumps(self._run(item, device, allowed)))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        status, usage = self._wait_for(child)
        seconds, gib = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
        if gib > self._gib:
            result = Result(item.nodeid, "too large")
        elif answer.exists():
            result = pickle.loads(answer.read_bytes())
        elif os.waitstatus_to_exitcode(status) == -signal.SIGXCPU:
            result = Result(item.nodeid, "too slow")
        else:
            result = Result(item.nodeid, "failed", reason=f"its process ended with status {status}")
        result.device, result.cpu_seconds, result.peak_gib = device, seconds, gib
        shutil.rmtree(scratch)
        return result

    def _wait_for(self, child):
        while True:
            ended, status, usage = os.wait4(child, os.WNOHANG)
            if ended:
                return status, usage
            pages = int(Path(f"/proc/{child}/statm").read_text().split()[1])
            if pages * resource.getpagesize() > self._gib * 2**30:
                os.kill(child, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)

    def _run(self, item, device, allowed):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (self._seconds, self._seconds + 10))
        item.stash[DEVICE_NAME] = item.config.option.platform_target = device
        item.add_marker(pytest.mark.nki_options(allow=allowed))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        record = from_plain(TestRecord, self._reports[-1].nki_record)
        outcome = {"error": "failed", "xpassed": "passed"}.get(record.outcome, record.outcome)
        result = Result(item.nodeid, outcome, reason=record.reason)
        result.launches = len(record.launches)
        if outcome == "failed":
            errors = [each for each in record.diagnostics if each.severity == "error"]
            result.errors = [[each.code, *_place_of(each)] for each in errors]
            self._keep_report(item, allowed)
        return result

    def _keep_report(self, item, allowed):
        failures = [report for report in self._reports if report.failed]
        text = "\n".join(f"{each.longreprtext}\n{each.caplog[-3000:]}" for each in failures)
        name = safe_name(item.nodeid.rpartition("/")[2])
        path = self._folder / "failures" / f"{name}.{len(allowed)}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{item.nodeid}\n{text}", encoding="utf-8")


def _place_of(diagnostic):
    where = diagnostic.location
    return (Path(where.path).name, where.line) if where else ("", 0)
