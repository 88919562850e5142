"""The pages that guide a reader through the code name only files and classes that exist."""

import re
from pathlib import Path

TOP = Path(__file__).parents[2]
PACKAGE = TOP / "guardfs"
PAGE = (TOP / "docs/architecture.md").read_text(encoding="utf-8").partition("## Stored formats")[0]


def quoted(text):
    return re.findall(r"`([^`\n]+)`", text)


def first_column(heading):
    """The files or folders in a table's first column."""
    table = PAGE.partition(f"| {heading} |")[2].partition("\n\n")[0]
    return [path for row in table.splitlines()[2:] for path in with_folders(quoted(row.split("|")[1]))]


def with_folders(names):
    """A name with no folder lies beside the one before it."""
    folder = Path()
    for name in names:
        folder = Path(name).parent if "/" in name else folder
        yield folder / Path(name).name


def test_each_file_that_the_architecture_names_exists():
    in_prose = list(with_folders(name for name in quoted(PAGE) if name.endswith(".py")))
    in_core = first_column("Files in `core`")
    outside = first_column("Outside `core`")
    assert in_prose and in_core and outside

    paths = [(TOP if path.parts[0] == "tests" else PACKAGE) / path for path in in_prose]
    paths += [PACKAGE / "core" / f"{path}.py" for path in in_core] + [PACKAGE / name for name in outside]
    assert [path for path in paths if not path.exists()] == []


def test_the_architecture_lists_each_package():
    assert set(first_column("Package")) == {Path(path.parent.name) for path in PACKAGE.glob("*/__init__.py")}


def test_each_class_and_method_that_the_architecture_names_exists():
    source = "\n".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    bodies = re.findall(r"^class (\w+)(.*\n(?:(?: .*)?\n)*)", source, re.MULTILINE)
    defined = {name for name, _ in bodies}
    defined |= {f"{name}.{method}" for name, body in bodies for method in re.findall(r"def (\w+)", body)}

    named = {name for name in quoted(PAGE) if re.fullmatch(r"[A-Z][a-z]\w+(\.\w+)?", name)}
    assert named
    assert named - defined == set()


def test_each_path_that_contributing_names_exists():
    names = quoted((TOP / "CONTRIBUTING.md").read_text(encoding="utf-8"))
    paths = [name.split()[0].partition("NAME")[0] for name in names if "/" in name]
    assert paths
    assert [path for path in paths if not (TOP / path).exists()] == []
