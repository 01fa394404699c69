import subprocess
import sys

import pytest

from pytest_nki import NkiSetupError
from pytest_nki.core.kernel import resolve_kernel
from pytest_nki.core.revision import Revision
from pytest_nki.transport.old_source import pack_at_revision
from pytest_nki.transport.packing import pack_call
from pytest_nki.transport.unpacking import unpack_call
from tests.repositories import commit_all, snapshot

MAIN = """
import dataclasses
import nki
from lib import helpers
from lib.constants import OFFSET

@dataclasses.dataclass
class Config:
    factor: int
    def scaled(self, x):
        return x * self.factor

@nki.jit
def kernel(x, config):
    from lib.late import SIGN
    return SIGN * helpers.twice(config.scaled(x)) + OFFSET

def make(step):
    def inner(x, config):
        return x + step
    return inner
"""
LIBRARY = {
    "lib__init": "",
    "lib__helpers": b"def twice(x):\r\n    return 2 * x\r\n",
    "lib__constants": "OFFSET = 1",
    "lib__late": "SIGN = 1",
}


def old_result(project, kernel, *args, moved_to=None):
    packed = pack_call(resolve_kernel(kernel), args, {})
    if moved_to:
        project.unload()
    root = moved_to or project.folder
    old = pack_at_revision(packed, Revision.find("HEAD", root), project.folder, root)
    with unpack_call(old) as call:
        return call.kernel.function(*call.args)


def load_edited(project, main, **library):
    """Commit the first version, then import ``main`` and ``library`` from the same folder."""
    project.load(MAIN, **LIBRARY)
    commit_all(project.folder)
    project.count -= 1
    return project.load(main, **library)


def test_the_kernel_its_helpers_constants_and_classes_are_the_old_ones(project):
    main = load_edited(
        project,
        MAIN.replace("x * self.factor", "x - self.factor").replace("lib.late", "lib.later"),
        lib__helpers="def twice(x): return 3 * x",
        lib__constants="OFFSET = 100",
        lib__later="SIGN = -1",
    )
    (project.folder / "lib/late.py").unlink()
    assert main.kernel.func(7, main.Config(5)) == 94
    before, modules = snapshot(project.folder), dict(sys.modules)
    assert old_result(project, main.kernel, 7, main.Config(5)) == 71
    assert snapshot(project.folder) == before
    assert all(sys.modules[name] is module for name, module in modules.items())
    assert "lib.late" not in sys.modules


def test_a_closure_keeps_its_values(project):
    main = load_edited(project, MAIN.replace("x + step", "x - step"))
    assert old_result(project, main.make(3), 7, None) == 10


def test_the_project_may_have_moved(project, tmp_path):
    main = load_edited(project, MAIN, lib__constants="OFFSET = 100")
    subprocess.run(["git", "clone", "-q", project.folder, tmp_path / "clone"], check=True)
    assert old_result(project, main.kernel, 7, main.Config(5), moved_to=tmp_path / "clone") == 71


def test_what_did_not_exist_is_named(project):
    new = "def fresh(x): return x"
    main = load_edited(project, f"{MAIN}\n{new}\nimport other", other=new)
    with pytest.raises(NkiSetupError, match=r"fresh did not exist in .*main\.py"):
        old_result(project, main.fresh, 1)
    with pytest.raises(NkiSetupError, match=r"other\.py did not exist"):
        old_result(project, main.other.fresh, 1)


@pytest.mark.parametrize("name", ["nowhere", "--all", "HEAD:main.py", "HEAD..HEAD", "^HEAD"])
def test_an_unknown_revision(project, name):
    load_edited(project, MAIN)
    with pytest.raises(NkiSetupError, match="has no revision"):
        Revision.find(name, project.folder)


def test_no_repository_and_no_git(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(NkiSetupError, match="is not in a git repository"):
        Revision.find("HEAD", tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(NkiSetupError, match="git cannot be run"):
        Revision.find("HEAD", tmp_path)
