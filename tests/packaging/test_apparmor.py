"""When the profile is installed, tried on a scratch root. Loading one takes root and a kernel with AppArmor."""

import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "packaging/apparmor"


class Machine:
    def __init__(self, root):
        self.profiles = root / "etc/apparmor.d"
        self.installed = self.profiles / "guardfs"
        self.restriction = root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
        self.parser = root / "apparmor_parser"
        self.parser_calls = root / "calls"
        (self.profiles / "disable").mkdir(parents=True)
        self.restriction.parent.mkdir(parents=True)
        self.restriction.write_text("1\n")
        self.parser.write_text(f'#!/bin/sh\necho "$1" >>{self.parser_calls}\n')
        self.parser.chmod(0o755)
        self._environment = {"DPKG_ROOT": str(root), "PATH": f"{root}:/usr/bin:/bin"}

    def enable(self, *arguments):
        return subprocess.run([FOLDER / "enable", *arguments], env=self._environment, timeout=30).returncode


@pytest.fixture
def machine(scratch):
    return Machine(scratch)


def test_it_is_loaded_once_and_can_be_removed(machine):
    (machine.profiles / "flatpak").write_text("profile flatpak /usr/bin/flatpak {\n  /usr/bin/bwrap ix,\n}\n")
    assert (machine.enable("--needed"), machine.enable(), machine.enable("--needed")) == (0, 0, 1)
    assert machine.installed.read_text() == (FOLDER / "guardfs").read_text()
    assert machine.enable("--undo") == 0
    assert not machine.installed.exists()
    assert machine.parser_calls.read_text().split() == ["--replace", "--remove"]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("0\n")], ids=["absent", "off"])
def test_a_machine_without_the_restriction_is_left_alone(machine, change):
    change(machine.restriction)
    assert (machine.enable("--needed"), machine.enable()) == (1, 0)
    assert not machine.installed.exists() and not machine.parser_calls.exists()


@pytest.mark.parametrize(
    "heading",
    [
        "profile bwrap /usr/bin/bwrap flags=(attach_disconnected) {",
        "/usr/bin/bwrap flags=(unconfined) {",
        'profile bwrap "/{usr/,}bin/bwrap" {',
    ],
)
def test_it_steps_aside_for_another_profile_of_bubblewrap(machine, heading):
    machine.enable()
    (machine.profiles / "other").write_text(f"abi <abi/4.0>,\n{heading}\n  userns,\n}}\n")
    assert machine.enable() == 0
    assert not machine.installed.exists() and machine.enable("--needed") == 1

    (machine.profiles / "disable/other").symlink_to("../other")
    assert machine.enable("--needed") == 0


def test_a_profile_that_does_not_load_is_not_left_behind(machine):
    machine.parser.write_text("#!/bin/sh\nexit 1\n")
    assert machine.enable() == 1
    assert not machine.installed.exists()
