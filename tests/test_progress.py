"""Progress in a job's log."""

from gpupca.progress import progress


def test_a_repeated_pass_is_numbered(monkeypatch, caplog):
    monkeypatch.setattr("gpupca.progress._SECONDS_BETWEEN_LINES", 0)
    for steps in (4, 1):
        with progress("Counting sheep", 4) as advance:
            advance(steps)
    assert caplog.messages == ["Counting sheep: 100%", "Counting sheep, pass 2: 25%"]
