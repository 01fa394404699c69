"""The markers, as objects to import."""

import pytest

nki_expect_oob = pytest.mark.nki_expect_oob
nki_expect_nan = pytest.mark.nki_expect_nan
nki_expect_timeout = pytest.mark.nki_expect_timeout
nki_expect_compile_error = pytest.mark.nki_expect_compile_error
nki_expect_error = pytest.mark.nki_expect_error
nki_devices = pytest.mark.nki_devices
nki_backends = pytest.mark.nki_backends
nki_options = pytest.mark.nki_options
