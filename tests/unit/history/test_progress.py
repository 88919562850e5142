"""Long work reports its progress ever more seldom."""

from types import SimpleNamespace

from guardfs.history import progress


def test_two_minutes_of_work_take_eight_lines(monkeypatch):
    second, told = 0, []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: second))
    report = progress.now_and_then(lambda done, total: told.append(done))

    while (second := second + 1) <= 120:
        report(second, 120)

    assert told == [1, 3, 7, 15, 31, 61, 91, 120]
