import pytest
from hypothesis import HealthCheck, settings

from emcore import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=_native.LEVELS)
def level(request, monkeypatch):
    """Runs the test on each build of the kernels that this processor can run."""
    monkeypatch.setattr(_native, "level", request.param)
    return request.param


@pytest.fixture(params=["full", "tied", "diag", "spherical"])
def kind(request):
    return request.param
