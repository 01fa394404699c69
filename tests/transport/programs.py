"""Programs that must give the same result wherever they travel. Each defines ``kernel``."""

HELPERS = {
    "helpers": """
        import sqlite3
        UNUSED = sqlite3.connect
        SCALE = 3
        def scaled(x): return x * SCALE
        def __getattr__(name):
            if name == "lazy": return 41
            raise AttributeError(name)
    """,
    "pkg__init": "from .ops import ops\nfrom . import sizes",
    "pkg__sizes": "TILE = 128",
    "pkg__ops": """
        def ops(x):
            from .late import offset
            from . import sizes
            return x + offset() + sizes.TILE
    """,
    "pkg__late": "def offset(): return 7",
    "space__inner": "VALUE = 5",
}

PROGRAMS = {
    "imports": """
        import helpers, pkg.sizes, space.inner, math, os.path
        from helpers import scaled as renamed
        from pkg import ops
        from math import ceil
        def kernel():
            return (helpers.scaled(1), renamed(2), pkg.sizes.TILE, ops(1), space.inner.VALUE,
                    helpers.lazy, ceil(math.pi), os.path.basename("a/b"))
    """,
    "imports inside": """
        def kernel():
            import pkg.sizes, helpers as h, collections.abc
            from space.inner import VALUE
            try:
                import not_anywhere
            except ImportError:
                not_anywhere = None
            return pkg.sizes.TILE, h.scaled(2), VALUE, not_anywhere, collections.abc.Set.__name__
    """,
    "a module under two names": """
        import sys, helpers
        sys.modules["other_name"] = helpers
        def kernel():
            from other_name import SCALE
            return SCALE
    """,
    "modules as values": """
        import helpers, numpy
        def use(module): return module.scaled(2)
        def kernel(xp):
            alias = helpers
            return use(helpers), alias.SCALE, int(xp.int32(4))
        args = (numpy,)
    """,
    "getattr": """
        import helpers
        def double(x): return 2 * x
        def kernel(name): return getattr(helpers, name + "d")(2), globals()["dou" + "ble"](4)
        args = ("scale",)
    """,
    "globals changed at run time": """
        import helpers
        helpers.SCALE = 10
        helpers.extra = lambda: helpers.scaled(1)
        COUNT = 0
        def kernel():
            global COUNT
            COUNT += 1
            return helpers.extra(), COUNT
    """,
    "closures": """
        def make(n):
            total = 0
            def add():
                nonlocal total
                total += n
            def fact(k): return 1 if k < 2 else k * fact(k - 1)
            def kernel():
                add(), add()
                return total, fact(n), [n * i for i in range(2)]
            return kernel
        kernel = make(4)
    """,
    "lambdas": """
        é = "é"; one, two = (lambda x: x + 1), (lambda x, f=lambda: 5: x + f())
        many = [lambda x, i=i: x * i for i in range(3)]
        late = [lambda: i for i in range(2)]
        nested = (lambda a: lambda b: (a,
            b))(1)
        kernel = lambda: (one(1), two(1), [f(2) for f in many], late[0](), nested(2))
    """,
    "decorators": """
        import contextlib, functools
        def twice(f):
            @functools.wraps(f)
            def wrapper(*a, **k): return 2 * f(*a, **k)
            return wrapper
        class Counted:
            def __init__(self, f): self.f, self.calls = f, 0
            def __call__(self): self.calls += 1; return self.f() + self.calls
        @Counted
        def base(): return 10
        @functools.lru_cache(maxsize=None)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @contextlib.contextmanager
        def scope(): yield 3
        def tagged(): pass
        tagged.size = 9
        @twice
        @twice
        def kernel(x, y=2, *, z=(1, [2])):
            with scope() as s:
                return x + y + z[1][0] + base() + fib(30) + s + tagged.size
        args = (1,)
    """,
    "partials": """
        import functools, operator
        def body(a, b, *, c): return a, b, c(2)
        kernel = functools.partial(body, 1, c=functools.partial(operator.mul, 3))
        args = (2,)
    """,
    "classes": """
        import abc, contextlib, functools, typing
        T = typing.TypeVar("T")
        SEEN = []
        class Meta(abc.ABCMeta):
            def describe(cls): return cls.__name__
        class Base(typing.Generic[T], metaclass=Meta):
            __secret = 2
            def __init_subclass__(cls, tag): SEEN.append(tag)
            @abc.abstractmethod
            def size(self): return self.__secret
            @property
            def doubled(self): return 2 * self.size()
            @functools.cached_property
            def once(self): return 8
            @staticmethod
            def still(): return 1
            @classmethod
            def make(cls): return cls()
        class Tile(Base[int], tag="tile"):
            class Inner: depth = 4
            def size(self): return super().size() + self.Inner.depth
            def __len__(self): return 7
        Tile.DEFAULT = Tile()
        @functools.total_ordering
        class Rank:
            def __lt__(self, other): return True
            @contextlib.contextmanager
            def _scope(self): yield 6
        class Slotted:
            __slots__ = ("a", "__b", "unset")
            def __init__(self): self.a, self.__b = 1, 2
            def b(self): return self.__b
        def kernel(tile, slotted):
            return (tile.doubled, Tile.make().once, len(tile), Tile.still(), Tile.describe(), SEEN,
                    tile is Tile.DEFAULT, isinstance(tile, Base), slotted.a, slotted.b(),
                    hasattr(slotted, "unset"), "{0.a}".format(slotted),
                    Rank() > Rank(), Rank()._scope().__enter__())
        args = (Tile.DEFAULT, Slotted())
    """,
    "bound method": """
        import threading
        class Suite:
            def __init__(self): self.lock, self.n = threading.Lock(), 3
            def body(self, x): return self.helper(x)
            def helper(self, x): return x * self.n
            def test_other(self): return threading.Thread()
        kernel, args = Suite().body, (2,)
    """,
    "dataclasses": """
        from __future__ import annotations
        import dataclasses
        from dataclasses import dataclass, field, InitVar, KW_ONLY
        from typing import ClassVar
        @dataclass(frozen=True, order=True)
        class Size:
            rows: int = 128
            LIMIT: ClassVar[int] = 9
        @dataclass(frozen=True)
        class Wide(Size):
            columns: Unknown = 4
        @dataclass(slots=True)
        class Config:
            size: Size
            extra: InitVar[int] = 0
            _: KW_ONLY
            tags: list = field(default_factory=list, metadata={"a": 1})
            total: int = field(init=False)
            def __post_init__(self, extra): self.total = self.size.rows + extra
        BY_SIZE, SIZES = {Size(1): "one"}, frozenset([Wide(2, 3)])
        Made = dataclasses.make_dataclass("Made", ["x"])
        def kernel(config):
            try: config.size.rows = 0
            except dataclasses.FrozenInstanceError: frozen = True
            return (config, Config(Wide(1), 5, tags=[1]), dataclasses.replace(config.size, rows=2),
                    frozen, BY_SIZE[Size(1)], Wide(2, 3) in SIZES, Size(1) < Size(2), Size.LIMIT,
                    dataclasses.asdict(config), Made(3))
        args = (Config(Wide(), 1),)
    """,
    "named tuples": """
        import collections, typing
        Pair = collections.namedtuple("Pair", "a b", defaults=[9])
        class Shape(typing.NamedTuple):
            rows: int
            columns: int = 2
            def size(self): return self.rows * self.columns
        class Named(Pair):
            def total(self): return self.a + self.b
        def kernel(p, s, n): return p, Pair(1), s.size(), Shape(4), s._replace(rows=1), n.total()
        args = (Pair(1, 2), Shape(3), Named(4, 5))
    """,
    "enums": """
        import enum
        class Described(enum.Enum):
            def loud(self): return self.name.upper()
        class Mode(Described):
            fast = enum.auto()
            slow = enum.auto()
            quick = fast
            @classmethod
            def _missing_(cls, value): return cls.slow
        class Level(enum.IntEnum): LOW = 1
        class Word(str, enum.Enum): A = "a"
        class Bits(enum.Flag): X = 1; Y = 2
        class Planet(enum.Enum):
            EARTH = (5, 6)
            def __init__(self, mass, radius): self.mass = mass
            @property
            def heavy(self): return self.mass > 1
        NAMES = {Mode.fast: "f"}
        def kernel(mode, bits):
            return (mode is Mode.fast, mode.loud(), Mode.quick.name, Mode(99).name, Level.LOW + 1,
                    Word.A == "a", Bits.X in bits, Planet.EARTH.heavy, NAMES[mode], len(Mode))
        args = (Mode.fast, Bits.X | Bits.Y)
    """,
    "values": """
        import collections, decimal, fractions, logging, re, types, typing
        import numpy as np
        SENTINEL, SHARED = object(), [1]
        LOOP = [SHARED, SHARED]
        LOOP.append(LOOP)
        LOG, Alias = logging.getLogger("k"), typing.Optional[typing.Tuple[int, ...]]
        class Sizes(dict):
            def total(self): return sum(self.values())
        def kernel(sentinel, sizes, *values):
            LOG.debug("hello")
            def inner(x: Alias) -> None: pass
            return (sentinel is SENTINEL, LOOP[0] is LOOP[1], LOOP[2] is LOOP, sizes.total(),
                    [(type(v).__name__.rstrip("_"), str(v)) for v in values])
        args = (SENTINEL, Sizes(a=1, b=2), None, True, 1, 1.0, -0.0, 10**30, float("inf"),
                float("nan"), 2j, "é\\ud800", b"\\x00", ..., range(3), slice(1, None), {3},
                {1: {(2, 3): []}}, np.float32(0.1), np.int8(-3), np.bool_(True), np.float32,
                np.float64("-inf"), np.dtype("int16"), np.add, len, int, type(None),
                collections.deque([1], 4), collections.defaultdict(list, a=[1]),
                types.SimpleNamespace(a=1), fractions.Fraction(1, 3), decimal.Decimal("1.10"),
                re.compile("a+"), types.MappingProxyType({"a": 1}), np.arange(3)[::-1])
    """,
    "nki objects": """
        import nki, nki.isa as nisa, nki.language as nl
        from dataclasses import dataclass
        from nki.isa import memset
        from nki.isa.constants import oob_mode
        class Tiling(nl.NKIObject):
            rows: int
            columns = 4
            def size(self): return self.rows * self.columns
        @dataclass
        class Config(nl.NKIObject):
            dtype: nl.float32 = nl.bfloat16
        @nki.jit
        def helper(x): return x + 1
        two = helper[2]
        def kernel(tiling, dtype, op, mode, buffer):
            return (tiling.size(), Tiling(2, 3).size(), Config().dtype is nl.bfloat16,
                    dtype is nl.float32, op is nl.add, mode is oob_mode.skip, buffer is nl.psum,
                    memset is nisa.memset, helper.func(1), two.lnc, nki.language.sbuf is nl.sbuf)
        Config()
        args = (Tiling(2), nl.float32, nl.add, nisa.oob_mode.skip, nl.psum)
    """,
    "odd layout": (
        b"\xef\xbb\xbf# a byte order mark, CRLF, tabs and a form feed\r\n\x0c\r\nif True:\r\n"
        b'\tdef kernel():\r\n\t\treturn """a\r\nb\xe2\x80\xa8""", \\\r\n1'
    ),
    "latin-1": b"# coding: latin-1\ndef kernel(): return '\xe9'\n",
    "shadowed names": """
        import threading
        lock, x = threading.Lock(), 5
        def kernel():
            lock = 1
            return lock, [x for x in range(2)], x
    """,
    "redefined": """
        def helper(): return 1
        first = helper
        def helper(): return 2
        def kernel(): return first(), helper()
    """,
}
