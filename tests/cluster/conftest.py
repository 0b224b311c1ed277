import pytest

from tests.cluster.hosts import Network, why_not


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    if reason := why_not():
        pytest.skip(reason)
    made = Network(tmp_path_factory.mktemp("hosts"))
    yield made
    made.close()
