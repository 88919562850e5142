"""Self-protection: guardfs's policy, state, sockets, units, interpreter and code."""

import os
import site
import sys
from collections.abc import Callable, Iterator, Sequence

from guardfs.base import places
from guardfs.base.paths import child, is_within, is_within_any, outermost
from guardfs.core.policy.globs import ANY_DEPTH, Glob
from guardfs.core.policy.rules import Layer, Rule

SOURCE = "self-protection"
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_READ_ONLY = {"write": "deny", "reason": "It is part of guardfs, which nothing under its guard may change."}
_HIDDEN = _READ_ONLY | {"read": "deny"}


def hidden_folders() -> list[str]:
    folders = (places.runtime_dir(), places.state_dir(), places.cache_dir())
    return [os.path.realpath(folder) for folder in folders]


def can_be_opened(folder: str) -> bool:
    """Whether a sandbox may be given this folder at all."""
    of_the_kernel = is_within_any(folder, _KERNEL_FOLDERS) and not is_within(folder, "/dev/shm")
    return not of_the_kernel and not is_within_any(folder, hidden_folders())


def code_paths() -> list[str]:
    """All that this interpreter could load code from, as it spells those paths."""
    paths = [places.PACKAGE_DIR, places.shipped("policy"), places.shipped("service"), sys.executable]
    paths += [os.path.realpath(sys.executable), os.path.dirname(os.__file__)]
    if sys.prefix != sys.base_prefix:
        paths.append(sys.prefix)
    else:
        paths += site.getsitepackages()
    if site.ENABLE_USER_SITE:
        paths.append(site.getusersitepackages())
    if os.path.basename(sys.argv[0]) == "guardfs":
        paths.append(os.path.abspath(sys.argv[0]))
    return outermost(paths)


def remove_from_import_path(writable: Sequence[str]) -> None:
    """Keeps later imports out of folders that the sandbox can write. `python -m` and PYTHONPATH can add those."""
    own = [os.path.realpath(path) for path in code_paths()]
    real = {entry: os.path.realpath(entry) for entry in sys.path}
    sys.path[:] = [
        each for each in sys.path if is_within_any(real[each], own) or not is_within_any(real[each], writable)
    ]


def own_rules(policy_files: list[str], resolve: Callable[[str], str]) -> Iterator[tuple[Glob, Rule]]:
    home = places.home()
    # A guard started with other XDG variables must not open the usual places.
    usual = [f"{home}/.config/guardfs", f"{home}/.local/state/guardfs"]
    read_only = [places.config_dir(), *usual, *policy_files, *code_paths()]
    for table, paths in ((_READ_ONLY, read_only), (_HIDDEN, hidden_folders())):
        for path in paths:
            parent, name = os.path.split(os.path.normpath(path))
            spelled = child(resolve(parent), name)
            for spelling in {child(parent, name), spelled, resolve(spelled)}:
                yield Glob(spelling, (ANY_DEPTH,)), Rule(Layer.SELF, len(table), SOURCE, path, table)
    if sys.prefix != sys.base_prefix:
        # A virtual environment loads nothing from its base's packages, so installs there stay possible.
        packages = resolve(os.path.join(os.path.dirname(os.__file__), "site-packages"))
        if packages not in (resolve(os.path.abspath(entry)) for entry in sys.path):
            yield Glob(packages, (ANY_DEPTH,)), Rule(Layer.SELF, 9, SOURCE, packages, {"write": "allow"})
    for base in (places.xdg_dir("XDG_CONFIG_HOME", ".config"), places.xdg_dir("XDG_DATA_HOME", ".local/share")):
        glob = Glob(resolve(os.path.normpath(f"{base}/systemd/user")), (ANY_DEPTH, "guardfs*", ANY_DEPTH))
        yield glob, Rule(Layer.SELF, 0, SOURCE, str(glob), _READ_ONLY)
