"""A stale hit is the worst bug there is, so each way to change a kernel has a case here."""

import os
import subprocess
import sys

import numpy as np
import pytest

from pytest_nki import NkiSetupError
from pytest_nki.transport.fingerprint import fingerprint
from tests.transport.programs import HELPERS, PROGRAMS
from tests.transport.support import pack, run

PRELUDE = """
import collections, dataclasses, enum, functools, operator, typing
import nki, nki.isa as nisa, nki.language as nl, numpy as np
import helpers
args = ()
"""
USE = "def kernel(*a): return a\n"


def key_of(project, source, helpers="", **options):
    main = project.load(PRELUDE + source, helpers=helpers)
    return fingerprint(pack(main.kernel, *main.args), {}, **options)


# Each is tried with 1 and with 2 in place of §.
CHANGES = [
    "def kernel(): return §",
    "N = §\ndef kernel(): return N",
    "N = §\ndef kernel(): return [lambda: [N for _ in 'a']]",
    "N = §\ndef kernel():\n class C: n = N\n return C",
    "N = §\ndef kernel(): return f'{N}'",
    "N = §\ndef kernel(x=N): return x",
    "N = §\ndef kernel(*, x=[N]): return x",
    "def kernel(x=0): return x\nkernel.__defaults__ = (§,)",
    "def make(n): return lambda: n\nkernel = make(§)",
    "def make(n): return lambda: n\ninner = make(§)\ndef kernel(): return inner()",
    "T = {'a': [0]}\nT['a'].append(§)\ndef kernel(): return T",
    "T = np.zeros(9999)\nT[5000] = §\ndef kernel(): return T",
    "T = np.full(2, §)\ndef kernel(x): return T\nargs = (T,)",
    "T = np.full(2, §)\ndef kernel(x, y): return y\nargs = (T, (T,))",
    "f1, f2 = (lambda: 1), (lambda: 2)\nkernel = f§",
    "def f1(): return 1\ndef f2(): return 2\nf = f§\ndef kernel(): return f()",
    "def f(): return §\nOPS = {'a': f}\ndef kernel(): return OPS['a']()",
    "@nki.jit\ndef f(): return §\ndef kernel(): return f()",
    "@nki.jit\ndef f(): pass\ng = f[§]\ndef kernel(): return g()",
    "@nki.jit\ndef f(): pass\nkernel = f[§]",
    "@nki.jit(debug_kernel=§)\ndef kernel(): pass",
    "@functools.cache\ndef f(): return §\ndef kernel(): return f()",
    "def f(): pass\nf.n = §\ndef kernel(): return f.n",
    "def f(n): pass\nkernel = functools.partial(f, §)",
    "def f(n): pass\nkernel = functools.partial(f, n=np.full(2, §))",
    "def d(f): return functools.wraps(f)(lambda: f() + §)\n@d\ndef kernel(): return 0",
    "def d(f): return functools.wraps(f)(lambda: f())\n@d\ndef kernel(): return §",
    "helpers.N = §\ndef kernel(): return helpers.N",
    "helpers.N = §\ndef kernel(m): return m.N\nargs = (helpers,)",
    "helpers.N = §\ndef kernel(): return getattr(helpers, 'N')",
    "helpers.N = §\ndef kernel(): return helpers.__dict__['N'.upper()]",
    "helpers.N = §\ndef kernel(): return vars(helpers)['n'.upper()]",
    "helpers.N = §\ndef kernel():\n from helpers import N\n return N",
    "class C: n = §\ndef kernel(): return C.n",
    "class C:\n def f(self): return §\ndef kernel(): return C().f()",
    "class B:\n def f(self): return §\nclass C(B): pass\ndef kernel(): return C().f()",
    "class C:\n def __add__(self, o): return §\ndef kernel(): return C() + 1",
    "class C:\n def __getattr__(self, n): return §\ndef kernel(): return C().x",
    "class C:\n @property\n def n(self): return §\ndef kernel(c): return c.n\nargs = (C(),)",
    "class C: pass\nc = C()\nc.n = §\ndef kernel(): return c.n",
    "class C: pass\nc = C()\nc.n = §\ndef kernel(): return '{0.n}'.format(c)",
    "class C: pass\nc = C()\nc.n = §\ndef kernel():\n match c:\n  case C(n=1): pass",
    "class C: __slots__ = ('n',)\nc = C()\nc.n = §\ndef kernel(): return c.n",
    "class C:\n __n = §\n def f(self): return self.__n\nkernel = C().f",
    "class C(nl.NKIObject): n = §\ndef kernel(): return C()",
    "class E(enum.Enum): A = §\n" + USE + "args = (E.A,)",
    "class E(enum.Enum): A = 1; B = 2\n" + USE + "args = (E(§),)",
    "@dataclasses.dataclass\nclass C: n: int = §\ndef kernel(): return C()",
    "@dataclasses.dataclass\nclass C: n: int\n" + USE + "args = (C(§),)",
    "@dataclasses.dataclass\nclass C: n: int\n" + USE + "args = (C(np.full(2, §)),)",
    "P = collections.namedtuple('P', 'a', defaults=[§])\ndef kernel(): return P()",
    "def f(): return §\n" + USE + "args = (f,)",
    USE + "args = (np.zeros(§),)",
    USE + "args = (np.zeros(4, 'i§'),)",
    USE + "args = (np.zeros((4, 2)).reshape(§, -1),)",
    USE + "args = ((np.full(2, §),),)",
    USE + "x = np.zeros(2)\nargs = (x, [x, x.copy()][§ - 1])",
    USE + "args = (np.float32(§),)",
]
# Values that Python calls equal, or that are easily confused.
DISTINCT_ARGUMENTS = """
    1, 1.0, True, '1', b'1', np.float32(1), np.float64(1), np.int32(1), (1,), [1],
    {1}, 0.0, -0.0, None, float('nan'), float('inf'), -float('inf'), nl.float32, nl.bfloat16,
    np.float32, np.dtype('float32'), 'float32', nl.add, np.add, nl.multiply, nl.sbuf, nl.psum,
    nisa.oob_mode.skip, nisa.oob_mode.error, {'a': 1, 'b': 2}, {'b': 2, 'a': 1}, ['tuple', [1]]"""

UNSURE = [
    ("import os\ndef kernel(): return os.environ.get('N')", "os.environ"),
    ("from os import environ\ndef kernel(): return environ['N']", "os.environ"),
    ("from os import getenv as g\ndef kernel(): return g('N')", "os.getenv"),
    ("def kernel():\n import os\n return os.getenv('N')", "os.getenv"),
    ("def kernel():\n from os import getenv as g\n return g('N')", "os.getenv"),
    ("import os\nget = os.environ.get\ndef kernel(): return get('N')", "os."),
    ("import logging\ndef kernel(): return logging.os.environ", "os.environ"),
    ("import logging\ndef kernel():\n m = logging\n return m.os.environ", "logging"),
    ("def kernel():\n m = typing\n return m.sys.argv", "typing"),
    ("def kernel():\n m = dataclasses\n return m.sys.argv", "dataclasses"),
    ("import os\ndef f(): return os.getenv('N')\ndef kernel(): return f()", "os.getenv"),
    ("class C:\n def f(self): return open('n')\ndef kernel(): return C().f()", "open"),
    ("def kernel(): return open('n').read()", "open"),
    ("read = functools.partial(open, 'n')\ndef kernel(): return read()", "open"),
    ("import pathlib\nP = pathlib.Path('n')\ndef kernel(): return P.read_text()", "pathlib"),
    ("def kernel(): return np.load('n.npy')", "numpy.load"),
    ("from numpy import fromfile\ndef kernel(): return fromfile('n')", "fromfile"),
    ("def kernel(xp): return xp.load('n')\nargs = (np,)", "numpy"),
    ("def kernel(): return getattr(np, 'load')('n')", "numpy"),
    ("def kernel(): return np.random.rand()", "numpy.random"),
    ("from numpy.random import rand\ndef kernel(): return rand()", "numpy.random"),
    ("from random import randint\ndef kernel(): return randint(0, 9)", "random"),
    ("import time\ndef kernel(): return time.time()", "time.time"),
    ("import sys\ndef kernel(): return sys.argv", "sys.argv"),
    ("def kernel(n): return getattr(helpers, n)\nargs = ('N',)", "getattr"),
    ("get = getattr\ndef kernel(): return get(helpers, 'N')", "getattr"),
    ("def kernel(): return operator.attrgetter('N')(helpers)", "attrgetter"),
    ("get = operator.attrgetter\ndef kernel(): return get('N')(helpers)", "attrgetter"),
    ("def kernel(): return eval('1')", "eval"),
    ("def kernel(): exec('1')", "exec"),
    ("def kernel(): return globals()['args']", "globals"),
    ("def kernel(): return __import__('helpers')", "__import__"),
    ("def kernel(): return __builtins__['open']", "builtins"),
    ("import importlib\ndef kernel(): return importlib.import_module('helpers')", "importlib"),
    ("def kernel(): return kernel.__globals__", "__globals__"),
    ("def kernel():\n import not_anywhere", "not_anywhere"),
    ("import threading\nclass C: lock = threading.Lock()\ndef kernel(): return C.lock", "C.lock"),
]


@pytest.mark.parametrize("source", CHANGES)
def test_a_change_changes_the_key(project, source):
    one, again, two = (key_of(project, source.replace("§", n)) for n in "112")
    assert None not in (one, two)
    assert one == again != two


@pytest.mark.parametrize(
    "use",
    [
        "def kernel(): return helpers.outer()",
        "from helpers import outer\ndef kernel(): return outer()",
        "from helpers import *\ndef kernel(): return outer()",
        "def kernel():\n import helpers as h\n return h.outer()",
    ],
)
@pytest.mark.parametrize("inner", ["def inner(): return §", "N = §\ndef inner(): return N"])
def test_a_helpers_helper_in_another_module_counts(project, use, inner):
    helpers = f"{inner}\ndef outer(): return inner()"
    keys = {key_of(project, use, helpers.replace("§", n)) for n in "12"}
    assert len(keys - {None}) == 2


def test_similar_arguments_have_different_keys(project):
    main = project.load(f"{PRELUDE}{USE}values = [{DISTINCT_ARGUMENTS}]", helpers="")
    keys = {fingerprint(pack(main.kernel, value), {}) for value in main.values}
    assert len(keys - {None}) == len(main.values)


def test_the_context_counts_but_not_its_order():
    packed = pack(lambda: 1)
    first = fingerprint(packed, {"target": "trn2", "lnc": 1})
    assert first == fingerprint(packed, {"lnc": 1, "target": "trn2"})
    assert first != fingerprint(packed, {"lnc": 2, "target": "trn2"})


@pytest.mark.parametrize(("source", "cause"), UNSURE)
def test_what_may_differ_next_time_has_no_key(project, source, cause):
    main = project.load(PRELUDE + source, helpers="")
    packed = pack(main.kernel, *main.args)
    assert fingerprint(packed, {}) is None
    assert cause in " ".join(packed.doubts)


@pytest.mark.parametrize(
    "source",
    [
        USE + "args = (np.full(4, §),)",
        "# §\n" + "\n" * 2 + USE,
        "UNUSED = §\ndef other(): return §\n" + USE,
        "import os\nN = len(os.environ) * 0\ndef kernel(): return N\ndef test(): assert §",
        "helpers.UNUSED, helpers.N = §, 0\ndef kernel(): return helpers.N",
        "class C:\n n = 0\n def test(self): return open('§')\ndef kernel(): return C.n",
        "def kernel(x): return nl.load(x), np.float32(2), np.linalg.norm\nargs = (np.full(1, §),)",
    ],
)
def test_what_the_compiler_never_sees_leaves_the_key_alone(project, source):
    one, two = (key_of(project, "\n" * int(n) + source.replace("§", n)) for n in "12")
    assert one == two is not None


def test_debug_builds_also_depend_on_lines(project):
    kernel = project.load("a = lambda: 1\nb = lambda: 1")
    keys = [
        {fingerprint(pack(each), {}, positions=positions) for each in (kernel.a, kernel.b)}
        for positions in (False, True)
    ]
    assert list(map(len, keys)) == [1, 2]


def test_a_value_changed_between_launches_changes_the_key(project):
    main = project.load("import numpy\nT = numpy.zeros(3)\nN = 1\ndef kernel(): return T, N")
    keys = [fingerprint(pack(main.kernel), {})]
    main.T[1] = 1
    keys.append(fingerprint(pack(main.kernel), {}))
    main.N = 2
    keys.append(fingerprint(pack(main.kernel), {}))
    assert len(set(keys)) == 3


def test_an_edit_after_the_import_is_never_taken_for_the_kernel(project):
    main = project.load("def kernel(): return 1 + x\ndef moved(): return 5\nx = 1")
    path, before = project.folder / "main.py", os.stat(project.folder / "main.py")
    path.write_text("def kernel(): return 1 - x\nx = 1\ndef moved(): return 5")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(NkiSetupError, match="edited after its import"):
        pack(main.kernel)
    assert run(pack(main.moved)) == 5


def test_an_edit_after_the_first_launch_changes_nothing(project):
    main = project.load("def kernel(): return 1")
    first = fingerprint(pack(main.kernel), {})
    (project.folder / "main.py").write_text("def kernel(): return 2")
    assert (fingerprint(pack(main.kernel), {}), run(pack(main.kernel))) == (first, 1)


def test_an_edited_assertion_in_a_test_modules_kernel_is_noticed(pytester):
    pytester.makepyfile(
        """
        import pathlib, pytest
        from pytest_nki.core.kernel import Kernel
        from pytest_nki.transport.packing import pack_call
        def kernel(n):
            assert n > 0
        def test_it():
            path = pathlib.Path(__file__)
            path.write_text(path.read_text().replace("n > 0", "n < 0"))
            with pytest.raises(Exception, match="edited after its import"):
                pack_call(Kernel(kernel), (), {})
        """
    )
    pytester.runpytest().assert_outcomes(passed=1)


def test_the_key_is_the_same_in_another_checkout_and_process(project):
    script = (
        "from pytest_nki.core.kernel import Kernel\n"
        "from pytest_nki.transport.packing import pack_call\n"
        "from pytest_nki.transport.fingerprint import fingerprint\n"
        "import main, numpy\n"
        "more = (set('abcdefgh'), numpy.zeros(2))\n"
        "print(fingerprint(pack_call(Kernel(main.kernel), (*main.args, *more), {}), {}))"
    )
    main = project.load(PROGRAMS["dataclasses"], **HELPERS)
    here = fingerprint(pack(main.kernel, *main.args, set("abcdefgh"), np.ones(2)), {})
    project.load(PROGRAMS["dataclasses"], folder="elsewhere", **HELPERS)
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    there = subprocess.check_output(
        [sys.executable, "-c", script], cwd=project.folder, env=environment, text=True
    )
    assert here == there.strip()
