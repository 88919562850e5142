import os
from pathlib import Path

import pytest

from guardfs.base.errors import StorageError
from guardfs.history.drafts.store import Draft, DraftBusyError, all_drafts, draft_of


@pytest.fixture
def draft(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "project").mkdir()
    made = Draft.create("first", [str(tmp_path / "project")])
    made.add_layers(made.workspaces)
    yield made
    made.close()


def test_one_run_at_a_time_has_a_draft(draft):
    other = Draft("first")
    assert other.is_in_use()
    with pytest.raises(DraftBusyError):
        other.take_up("second")
    draft.close()
    assert not other.is_in_use()
    other.take_up("second")
    other.close()
    assert draft_of("second").layers == draft.layers
    assert [each.runs for each in all_drafts()] == [["first", "second"]]


def test_a_draft_of_an_unknown_version_is_not_taken_for_gone(draft):
    Path(draft.folder, "draft.json").write_text('{"version": 2}')
    with pytest.raises(StorageError, match="version"):
        draft_of("first")


def test_a_base_follows_the_real_file_until_the_layer_hides_it(draft):
    [layer] = draft.layers
    file = Path(layer.root, "a")
    for text in ("one", "three"):
        file.write_text(text)
        draft.pin(str(file))
    Path(layer.upper, "a").write_text("the draft's")
    file.write_text("the person's")
    draft.pin(str(file))
    bases = Draft("first").bases
    assert bases.content(bases.get(str(file))) == b"three"


def test_a_record_that_was_cut_short_is_dropped_and_overwritten(draft):
    a, b, c = paths = [os.path.join(draft.workspaces[0], name) for name in "abc"]
    for path in paths:
        Path(path).write_text(path)
    draft.pin(a)
    draft.pin(b)
    draft.close()
    os.truncate(f"{draft.folder}/bases", os.path.getsize(f"{draft.folder}/bases") - 3)
    draft.pin(c)
    bases = Draft("first").bases
    assert {path: bases.content(base) for path, base in bases.all().items()} == {a: a.encode(), c: c.encode()}
