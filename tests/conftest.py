import os
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings
from support import RANKS, TIMEOUT

os.environ["MPIEXEC_TIMEOUT"] = str(TIMEOUT)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(request, tmp_path, monkeypatch):
    cloudpickle.register_pickle_by_value(request.module)  # the ranks cannot import test modules
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[1, 3], ids=["1 rank", "3 ranks"])
def run(request):
    return RANKS[request.param]


@pytest.fixture
def file():
    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def pytest_make_parametrize_id(val, argname):
    # Every worker must collect the same names, and the bytes of a compressed file hold the time.
    return argname if isinstance(val, bytes) else None


def pytest_sessionfinish():
    for ranks in RANKS.values():
        ranks.stop()
