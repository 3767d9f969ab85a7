import pytest
from natively import place_apart

from toolkit.backends.native.schedule import Schedule
from toolkit.kernels import plan


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    """One thread with each array in memory of its own, or several that share even small arrays."""
    if request.param == 1:
        monkeypatch.setattr(plan.Plan, "_place", place_apart)
    monkeypatch.setattr(plan, "ELEMENTS_PER_TASK", 1)
    return request.param


@pytest.fixture
def plans(monkeypatch):
    """The plans that are made from now on."""
    made, make = [], Schedule._plan
    monkeypatch.setattr(Schedule, "_plan", lambda *args: made.append(make(*args)) or made[-1])
    return made
