# NumPy cannot be loaded twice, and pytester unloads whatever an in-process run imported first.
import ml_dtypes  # noqa: F401
import numpy  # noqa: F401

pytest_plugins = ["pytester"]
