from types import SimpleNamespace

import pytest

from guardfs.history import progress


@pytest.mark.parametrize(("times", "expected"), [([0, 0, 0], []), ([1, 1, 1], [1, 3]), ([0, 0, 1], [3])])
def test_only_slow_work_is_reported_and_its_last_report_is_its_end(monkeypatch, times, expected):
    now, reports = 0, []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    report = progress.now_and_then(lambda done, _total: reports.append(done))

    for done in (1, 2, 3):
        now = times[done - 1]
        report(done, 3)

    assert reports == expected


def test_two_minutes_of_work_take_eight_lines(monkeypatch):
    second, told = 0, []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: second))
    report = progress.now_and_then(lambda done, total: told.append(done))

    while (second := second + 1) <= 120:
        report(second, 120)

    assert told == [1, 3, 7, 15, 31, 61, 91, 120]
