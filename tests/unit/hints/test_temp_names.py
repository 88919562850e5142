import pytest

from guardfs.hints.temp_names import can_be_staged, is_temp_name, saved_by

TEMPORARY = [
    "sedA1b2C3",
    "tmpuw_j9j05",
    "tmp.abcdefghi1",
    ".tmpa8Fz1k",
    "a.json.tmp.12.ab",
    ".a.swp",
    ".a.swpx",
    "a.1983746512",
]
ORDINARY = [
    "notes.txt",
    "new",
    "template",
    "temperature.csv",
    "tmpfiles.d",
    ".env.sample",
    "a.sha256",
    "my-LocalNotes",
    "db-20261225",
    "email_template_v2",
    "report_Q3final",
    "cpu_temp.csv",
]


@pytest.mark.parametrize("name", TEMPORARY + ORDINARY)
def test_temp_names_are_told_from_ordinary_ones(name):
    assert is_temp_name(name) == (name in TEMPORARY)


@pytest.mark.parametrize("name", ["sediments", "build_x64Rel", "b.1983746512"])
def test_a_name_that_only_looks_random_is_staged_only_if_its_file_is_private(home, name):
    assert [can_be_staged(f"{home}/{name}", True, private) for private in (False, True)] == [False, True]


@pytest.mark.parametrize(
    ("name", "exclusive", "saved"),
    [
        ("a.json.lock", True, "a.json"),
        ("a.json.lock", False, None),
        ("a.json~", True, "a.json"),
        ("a.json.tmp.12.ab", False, "a.json"),
        (".a.json.tmp", False, "a.json"),
        ("a.json.1983746512", False, "a.json"),
        ("b.tmp", False, "b"),
        ("b.1983746512", False, None),
        (".lock", True, None),
        ("..tmp", True, None),
    ],
)
def test_a_draft_names_the_file_being_saved(home, name, exclusive, saved):
    (home / "a.json").touch()
    assert saved_by(f"{home}/{name}", exclusive) == (saved and f"{home}/{saved}")
