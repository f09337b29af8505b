from unstale.demo.servers import free_port


def test_a_port_is_not_chosen_again_before_its_server_has_started(monkeypatch):
    first = free_port()
    draws = iter(range(first - 10_000, -1, -1))
    monkeypatch.setattr("secrets.randbelow", lambda _: next(draws, 21_999))
    assert free_port() != first
