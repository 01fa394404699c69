"""The parser's Python subset, on kernels that are never run."""

import importlib.util
import itertools
import textwrap

import pytest

from pytest_nki.source.subset import breaches_of_subset

HEADER = "import dataclasses, enum, functools, math\nimport nki\nimport nki.language as nl\n"
_numbers = itertools.count()


@pytest.fixture
def load(tmp_path):
    def module_of(text):
        path = tmp_path / f"kernels_{next(_numbers)}.py"
        path.write_text(HEADER + textwrap.dedent(text))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return module_of


def marked(kernel, *arguments, release="0.6"):
    """The severity of each breach. Each must be on a line that ends in `# here`."""
    found = breaches_of_subset(kernel, arguments, release)
    assert all(each.location.text.endswith("# here") for each in found), found
    return [each.form.severity for each in found]


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ("y = [i for i in x]  # here", "error"),
        ("y = {i: i for i in x}  # here", "error"),
        ("y = tuple(i for i in x)  # here", "error"),
        ("y = lambda: 1  # here", "error"),
        ("for i, j in x:  # here\n    pass", "error"),
        ("def f():  # here\n    pass\nf()", "error"),
        ("print(**x)  # here", "error"),
        ("try:  # here\n    pass\nfinally:\n    pass", "error"),
        ("print(*x)  # here", "warning"),
        ("y = {1, 2}  # here", "warning"),
        ("raise ValueError  # here", "warning"),
        ("import math  # here", "warning"),
        ("del x  # here", "warning"),
        ("y = x @ x  # here", "warning"),
        ("y = x is True  # here", "warning"),
        ("y = {1: x}  # here", "warning"),
        ("print(f'{x:3}')  # here", "warning"),
        ("with open(x):  # here\n    pass", "warning"),
        ("while x:\n    pass\nelse:\n    pass  # here", "warning"),
        (
            "for i in nl.dynamic_range(x):\n    for j in x:\n        break\n    break  # here",
            "warning",
        ),
    ],
)
def test_a_refused_form_is_found_until_tracing(load, body, severity):
    kernel = load("@nki.jit\ndef kernel(x):\n" + textwrap.indent(body, "    ")).kernel
    assert marked(kernel) == marked(kernel, release="0.3") == [severity]
    assert marked(kernel, release="0.7") == []


def test_what_the_parser_takes_is_left_alone(load):
    module = load("""
        class Mode(enum.Enum):
            FAST = 1

        @dataclasses.dataclass
        class Config(nl.NKIObject):
            size: int = 1

            def host_only(self):
                return [each for each in range(self.size)]

        def helper(x, *, scale=1, **more):
            return x if x is not None else math.ceil(scale)

        @nki.jit
        def kernel(x, config: [each for each in ()]):
            rows, columns = x.shape
            sizes: [each for each in ()] = {"rows": [rows]}
            for each in sizes.keys():
                if 0 < rows <= 128 and each in sizes:
                    continue
                assert Config().size, f"{rows} {Mode.FAST}"
            with nl.no_reorder():
                helper(x)
    """)
    assert marked(module.kernel, module.Config()) == []


def test_functions_count_however_they_are_reached(load):
    helpers = load("def far(x):\n    return [i for i in x]  # here")
    module = load("""
        class Tiler(nl.NKIObject):
            def __post_init__(self):
                self.a = [i for i in ()]  # here

        class Passed(nl.NKIObject):
            def __post_init__(self):
                self.ran_on_the_host = [i for i in ()]

            @property
            def sizes(self):
                return [i for i in ()]  # here

        def in_table():
            return [i for i in ()]  # here

        def as_argument():
            return [i for i in ()]  # here

        TABLE = {"a": in_table}

        @functools.lru_cache
        def near(x):
            return helpers.far(near(x))

        @nki.jit
        def kernel(x, passed, function):
            if False:
                near(Tiler(), TABLE["a"], passed.sizes)
    """)
    module.helpers = helpers
    found = breaches_of_subset(module.kernel, (module.Passed(), module.as_argument), "0.6")
    chains = {each.location.function: [at.function for at in each.named_at] for each in found}
    assert chains == {
        "far": ["near", "kernel"],
        "__post_init__": ["kernel"],
        "in_table": ["kernel"],
        "sizes": ["kernel"],
        "as_argument": [],
    }


def test_an_inner_function_may_be_a_loop_body_from_0_6(load):
    kernel = load("""
        def kernel(x):
            def body(i):  # here
                nl.load(x)
            nl.fori_loop(0, 4, body)
    """).kernel
    assert (marked(kernel, release="0.5"), marked(kernel)) == (["error"], [])


def test_signatures_closures_and_classes(load):
    module = load("""
        def keyword_only(x, *, flag=True):  # here
            pass

        def make(size):
            def closure(x):
                return size  # here
            return closure

        class Plain:
            pass

        def takes_an_object(x):  # here
            pass
    """)
    assert marked(module.keyword_only, release="0.3") == ["error"]
    assert marked(module.keyword_only, release="0.2") == []
    assert marked(module.make(4)) == ["warning"]
    assert marked(module.takes_an_object, module.Plain()) == ["error"]


def test_a_replaced_helper_is_read_again(load):
    module = load("""
        def plain():
            pass

        def refused():
            return [i for i in ()]  # here

        def kernel():
            plain()
    """)
    assert marked(module.kernel) == []
    module.plain = module.refused
    assert marked(module.kernel) == ["error"]


def test_a_kernel_without_source_is_not_judged():
    namespace = {"__name__": "typed_in"}
    exec("def kernel(x):\n    return [i for i in x]", namespace)
    assert marked(namespace["kernel"]) == []
