import pytest

from tests.guides.terminal import Terminal


@pytest.fixture
def terminal(tmp_path, database_url, redis_url):
    yield (terminal := Terminal(tmp_path, database_url, redis_url))
    terminal.stop()
    terminal.print_logs()
