import pytest
from hypothesis import HealthCheck, settings

from .targets import TARGETS

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    return request.param
