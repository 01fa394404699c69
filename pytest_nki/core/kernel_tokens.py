"""Strings that stand for kernels, since a ``torch.compile`` graph cannot hold a kernel itself."""

import itertools
from typing import Any
from weakref import WeakValueDictionary

kernels_by_token: WeakValueDictionary[str, Any] = WeakValueDictionary()
_numbers = itertools.count()


def token_for(kernel: object) -> str:
    token = f"kernel {next(_numbers)}"
    kernels_by_token[token] = kernel
    return token
