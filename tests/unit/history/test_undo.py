import os
import random
import time
from contextlib import suppress
from pathlib import Path

import pytest

from guardfs.base.errors import StorageError
from guardfs.base.terms import Operation
from guardfs.core import restore
from guardfs.core.approval.changes import Change
from guardfs.history.changes.steps import Steps
from guardfs.history.changes.undo import last_to_change, last_to_undo, rehearse, undo
from guardfs.history.contents import Contents
from guardfs.history.diffs import step_lines
from guardfs.history.eviction import prune_changes
from guardfs.history.store import store_folder
from guardfs.log.limits import Limits


def populate(folder):
    (folder / "a").mkdir()
    (folder / "a/b").mkdir(mode=0o750)
    for name in ("a/a", "a/b/c", "b", "c"):
        (folder / name).write_bytes(f"was {name}\n".encode())
    (folder / "c").chmod(0o640)
    (folder / "d").symlink_to("nowhere")


async def change_at_random(run, folder, chance):
    def name():
        return folder.joinpath(*chance.choices("abcd", k=chance.choice([1, 1, 2, 2, 3])))

    async def save(path):
        await run.write(path.with_name("draft"), chance.randbytes(9))
        await run.rename(path.with_name("draft"), path)

    async def chmod(path):
        await run.chmod(path, chance.choice([0o700, 0o555, 0o755] if path.is_dir() else [0o400, 0o600, 0o755]))

    actions = [
        lambda path: run.write(path, chance.randbytes(chance.randrange(20))),
        lambda path: run.write(path, b"more", "ab"),
        lambda path: run.rename(path, name()),
        lambda path: run.exchange(path, name()),
        lambda path: run.symlink(path, "nowhere"),
        run.remove,
        run.mkdir,
        save,
        chmod,
    ]
    for _ in range(60):
        path, action = name(), chance.choice(actions)
        # The overlay only ever names real paths.
        if not path.is_symlink() or action in (run.remove, *actions[2:4]):
            with suppress(OSError):
                await action(path)


@pytest.mark.parametrize("seed", range(40, 70))
async def test_any_sequence_of_changes_is_taken_back(run, outside, picture, seed):
    populate(outside)
    before = picture(outside)
    await change_at_random(run, outside, random.Random(seed))
    assert picture(outside) != before

    assert run.undo().refusals == []
    assert picture(outside) == before
    assert run.steps() == []


@pytest.mark.parametrize("seed", range(35, 50))
async def test_undo_that_is_interrupted_again_and_again_still_finishes(run, outside, picture, monkeypatch, seed):
    chance = random.Random(seed)
    populate(outside)
    before = picture(outside)
    await change_at_random(run, outside, chance)
    run.end()

    def interruptible(function):
        def call(*arguments, **options):
            if chance.random() < 0.15:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call

    for name in ("set_metadata", "renameat2", "remove"):
        monkeypatch.setattr(restore, name, interruptible(getattr(restore, name)))
    monkeypatch.setattr(Contents, "write_to", interruptible(Contents.write_to))
    monkeypatch.setattr(Steps, "update", interruptible(Steps.update))
    while run.steps():
        with suppress(KeyboardInterrupt):
            assert undo(run.store, run.session, run.steps(), lambda done: None).refusals == []

    assert picture(outside) == before


async def test_a_file_edited_since_is_left_alone_even_with_the_same_size_and_time(run, outside):
    file, other = outside / "file", outside / "other"
    file.write_text("old")
    await run.write(file, b"new")
    await run.write(other, b"made")
    found = file.stat()
    file.write_text("own")
    os.utime(file, ns=(found.st_atime_ns, found.st_mtime_ns))

    [refusal] = run.undo().refusals

    assert (file.read_text(), other.exists()) == ("own", False)
    assert (refusal.path, Path(refusal.copy).read_text()) == (str(file), "old")


async def test_an_edit_by_the_host_between_two_approved_writes_survives(run, outside):
    file = outside / "file"
    file.write_text("old")
    await run.write(file, b"first")
    file.write_text("the user's own")
    await run.write(file, b"second")

    run.undo()

    assert file.read_text() == "the user's own"


async def test_a_link_planted_on_the_way_is_not_followed(run, outside, home):
    (outside / "folder").mkdir()
    (outside / "folder/file").write_text("old")
    await run.remove(outside / "folder/file")
    (outside / "folder").rmdir()
    (home / "victim").mkdir()
    (outside / "folder").symlink_to(home / "victim")

    assert len(run.undo().refusals) == 1
    assert list((home / "victim").iterdir()) == []


async def test_a_link_planted_at_the_name_is_not_followed(run, outside, home):
    (outside / "file").write_text("old")
    await run.write(outside / "file", b"new")
    (outside / "file").rename(home / "victim")
    (outside / "file").symlink_to(home / "victim")

    assert len(run.undo().refusals) == 1
    assert (home / "victim").read_text() == "new"


async def test_a_file_with_two_names_is_restored_under_both(run, outside):
    (outside / "one").write_text("old")
    await run.link(outside / "one", outside / "two")
    await run.write(outside / "two", b"new")
    await run.chmod(outside / "two", 0o400)

    assert run.undo().refusals == []
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("one", "old")]


async def test_extended_attributes_come_back(run, outside):
    (outside / "file").write_text("old")
    os.setxattr(outside / "file", "user.tag", b"\xff")
    await run.remove(outside / "file")

    run.undo()

    assert os.getxattr(outside / "file", "user.tag") == b"\xff"


async def test_what_undo_removes_is_set_aside(run, outside):
    await run.write(outside / "moved-here", b"the only copy")

    result = run.undo()

    assert Path(f"{result.displaced}{outside}/moved-here").read_text() == "the only copy"


async def test_a_new_folder_that_holds_the_users_files_stays(run, outside):
    await run.mkdir(outside / "new")
    (outside / "new/mine").write_text("mine")

    assert [refusal.path for refusal in run.undo().refusals] == [str(outside / "new")]
    assert (outside / "new/mine").exists()


async def test_many_appends_keep_one_copy(run, outside):
    (outside / "file").write_text("old")
    for _ in range(20):
        await run.write(outside / "file", b"+", "ab")

    assert len(run.held()) == 1


async def test_a_lock_file_that_needed_no_approval_is_not_brought_back(run, outside):
    (outside / "config").write_text("old")
    await run.write(outside / "config.lock", b"new", approved=False)
    await run.rename(outside / "config.lock", outside / "config")

    run.undo()

    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("config", "old")]


async def test_a_file_that_took_a_drafts_name_is_no_draft(run, outside, picture):
    (outside / "precious").write_text("old")
    before = picture(outside)
    await run.write(outside / "draft", b"new", approved=False)
    await run.do(Operation.DELETE, outside / "draft", (outside / "draft").unlink, approved=False)
    await run.rename(outside / "precious", outside / "draft")
    await run.rename(outside / "draft", outside / "last")

    assert run.undo().refusals == []
    assert picture(outside) == before


async def test_a_draft_that_is_renamed_while_open_is_followed(run, outside):
    (outside / "file").write_text("old")
    opening = Change(Operation.CREATE, str(outside / "draft"))
    await run.files.keep(opening)
    run.files.begin(opening)
    with open(outside / "draft", "w") as draft:
        await run.rename(outside / "draft", outside / "file")
        draft.write("written late")
    run.files.end(opening)

    assert run.undo().refusals == []
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "old")]


async def test_a_change_that_was_kept_but_never_made_leaves_nothing(run, outside):
    (outside / "file").write_text("old")
    await run.files.keep(Change(Operation.DELETE, str(outside / "file")))
    await run.files.keep(Change(Operation.RENAME, str(outside / "file"), str(outside / "other")))
    run.end()

    assert (run.store.of(run.session), run.held()) == ([], [])


async def test_one_path_comes_back_with_the_folders_and_the_rename_that_it_needs(run, outside):
    populate(outside)
    for name in ("a/b/c", "a/b", "a/a", "a"):
        await run.remove(outside / name)
    await run.rename(outside / "b", outside / "e")

    run.undo(outside / "a/b/c", outside / "e")

    assert sorted(str(path.relative_to(outside)) for path in outside.rglob("*")) == ["a", "a/b", "a/b/c", "b", "c", "d"]


async def test_a_file_too_big_to_keep_is_reported_and_left(new_run, outside):
    run = new_run(size=10)
    (outside / "big").write_bytes(b"x" * 11)
    await run.write(outside / "big", b"new")

    assert list(run.copies.missed) == [str(outside / "big")]
    assert [refusal.reason for refusal in run.undo().refusals] == ["no copy of it was kept"]
    assert (outside / "big").read_text() == "new"


@pytest.mark.parametrize("size", [3, 1 << 19], ids=["in a row", "in a file"])
async def test_a_damaged_copy_is_not_put_in_place(run, outside, size):
    (outside / "file").write_text("o" * size)
    await run.write(outside / "file", b"new")
    run.store.store.run("UPDATE contents SET data = x'6f6c64' WHERE encoding = 0")
    for copy in Path(store_folder()).glob("contents/*"):
        copy.write_text("o" * (size - 1) + "x")

    assert len(run.undo().refusals) == 1
    assert (outside / "file").read_text() == "new"


async def test_a_damaged_store_refuses_the_change_and_makes_way_for_a_new_one(run, outside):
    os.makedirs(store_folder())
    Path(store_folder("history.sqlite")).write_text("rubbish" * 1000)

    with pytest.raises(StorageError, match=r"damaged.*set aside"):
        await run.write(outside / "file", b"new")
    assert not (outside / "file").exists()

    await run.write(outside / "file", b"new")
    assert run.undo().restored == [str(outside / "file")]


async def test_a_run_can_be_undone_while_it_goes_on(run, outside):
    for name in ("closed", "open"):
        (outside / name).write_text("old")
    await run.write(outside / "closed", b"new")
    opening = Change(Operation.WRITE, str(outside / "open"))
    await run.files.keep(opening)
    run.files.begin(opening)
    (outside / "open").write_text("half")

    [refusal] = undo(run.store, run.session, run.steps(), lambda done: None).refusals
    assert (refusal.path, (outside / "closed").read_text()) == (str(outside / "open"), "old")

    run.files.end(opening)
    await run.write(outside / "closed", b"newer")
    assert run.undo().refusals == []
    assert [path.read_text() for path in outside.iterdir()] == ["old", "old"]


async def test_a_file_comes_back_though_its_folder_went_without_approval(run, outside):
    (outside / "hooks").mkdir()
    (outside / "hooks/pre-commit").write_text("old")
    await run.remove(outside / "hooks/pre-commit")
    (outside / "hooks").rmdir()

    assert run.undo().refusals == []
    assert (outside / "hooks/pre-commit").read_text() == "old"


async def test_an_undone_run_is_still_the_last_to_have_changed_its_paths(new_run, outside):
    first, second = new_run("first"), new_run("second")
    await first.write(outside / "one", b"1")
    await second.write(outside / "two", b"2")

    assert last_to_change(first.store, []) == "second"
    assert last_to_change(first.store, [str(outside / "one")]) == "first"
    second.undo()
    assert last_to_undo(first.store, []) == "first"
    assert last_to_change(first.store, [str(outside)]) == "second"


async def test_old_runs_are_pruned_by_size_and_then_by_age(new_run, outside, monkeypatch):
    for session in ("first", "second", "third"):
        (outside / session).write_bytes(b"x" * 100)
        run = new_run(session)
        await run.remove(outside / session)
        run.end()

    prune_changes(run.store, Limits(3600, 250))
    assert [len(run.held(session)) for session in ("first", "second", "third")] == [0, 1, 1]

    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    prune_changes(run.store, Limits(3600, 250))
    assert run.store.sessions() == []


async def test_the_diff_follows_a_file_through_a_move_and_stays_text(run, outside):
    (outside / "old").mkdir()
    (outside / "old/笔记").write_bytes(b"same\r\n\tone\r\n")
    await run.write(outside / "old/笔记", b"same\r\n\ttwo\x1b[2J\xff")
    await run.rename(outside / "old", outside / "new")

    lines = list(step_lines(run.store, run.session, run.steps(), fold=True, stat=False))

    assert lines == [
        f"# changed  {outside}/old/笔记",
        f"--- {outside}/old/笔记",
        f"+++ {outside}/new/笔记",
        "@@ -1,2 +1,2 @@",
        " same\r",
        "-\tone\r",
        "+\ttwo\\x1b[2J\\xff",
        "\\ No newline at end of file",
        f"# moved    {outside}/old -> {outside}/new",
    ]


@pytest.mark.parametrize("seed", range(20))
async def test_a_rehearsal_changes_nothing_and_foresees_what_undo_leaves(run, outside, picture, seed):
    populate(outside)
    await change_at_random(run, outside, chance := random.Random(seed))
    run.end()
    for path in sorted(picture(outside)):
        with suppress(OSError):
            if chance.random() < 0.2 and not os.path.islink(path):
                Path(path, "mine" * os.path.isdir(path)).write_text("the person's")
    before = picture(outside)

    foreseen = rehearse(run.store, run.session, run.steps())

    assert picture(outside) == before
    assert foreseen.keys() == {each.path for each in run.undo().refusals}
