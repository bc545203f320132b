import pytest

from tests.support.slurm import running_cluster
from tests.support.sshd import running_sshd


@pytest.fixture(scope="session")
def _cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    _cluster.reset()


@pytest.fixture(scope="session")
def sshd():
    with running_sshd() as server:
        yield server
