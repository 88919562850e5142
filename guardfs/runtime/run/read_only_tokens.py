"""Hides the tokens in `--read-only` folders, where the overlay sees no read: a copy with stand-ins covers each file."""

import os
import shutil
from _blake2 import blake2b
from collections.abc import Iterator, Sequence

from guardfs.base.services import table
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan
from guardfs.core.secrets.environment import files_among
from guardfs.core.secrets.token_files import TokenFiles, content_of
from guardfs.core.secrets.token_paths import TokenPaths, is_project_file
from guardfs.core.secrets.vault import Vault


def mount_stand_ins(plan: MountPlan, policy: Policy, vault: Vault, scratch: str, passed: Sequence[str]) -> None:
    """`passed` is what `--pass-secret` names."""
    tokens = TokenFiles(policy, vault)
    left_real = files_among([*passed, *policy.section("sandbox").get("pass_secrets", ())])
    folders = [Mount(Kind.READ_ONLY, folder) for folder in plan.read_only_folders]
    paths = {path for folder in folders for path in _candidates(tokens.paths, folder.path)}
    for path in paths - left_real:
        if plan.mount_at(path) in folders and tokens.holds_tokens(path):
            with open(copy := copy_for(path, scratch), "xb") as file:
                file.write(tokens.shown(path, content_of(path)))
            shutil.copymode(path, copy)
            plan.add(Kind.READ_ONLY, path, copy)


def copy_for(path: str, scratch: str) -> str:
    return f"{scratch}/read-only-{blake2b(os.fsencode(path), digest_size=16).hexdigest()}"


def _candidates(paths: TokenPaths, root: str) -> Iterator[str]:
    """The real paths of the files whose names say that they may hold tokens."""
    endings = tuple(ending for entry in table()["file"] for ending in entry.get("endings", ()))
    yield from paths.beneath(root)
    for folder, _, names in os.walk(root):
        for name in names:
            if (path := f"{folder}/{name}").endswith(endings) or is_project_file(name):
                paths.note_link(path)
                yield os.path.realpath(path)
