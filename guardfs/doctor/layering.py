"""Checks whether bubblewrap can lay a private cache over the host's."""

from guardfs.base import places
from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.programs import complaint_of, run_program
from guardfs.core.sandbox.bubblewrap import layer_arguments

_PROBE_SECONDS = 10


def layering_problem(bwrap: str, uppers: dict[str, str]) -> str:
    """Tries to lay each upper folder over its path. Returns the cause and remedy of a failure, or nothing."""
    for upper in uppers.values():
        places.make_private(upper)
        places.make_private(f"{upper}%work")
    arguments = [word for path, upper in uppers.items() for word in layer_arguments(path, upper)]
    probe = [bwrap, "--unshare-user", "--ro-bind", "/", "/", *arguments, bwrap, "--version"]
    try:
        complaint = complaint_of(run_program(probe, seconds=_PROBE_SECONDS))
    except SetupError as error:
        return str(error)
    if "Unknown option" in complaint:
        return tr("Sharing the host's package caches needs bubblewrap 0.11 or later.")
    return complaint and tr(
        "Sharing the host's package caches needs overlayfs to work in {folder}, which XDG_CACHE_HOME moves: {cause}",
        folder=places.cache_dir(),
        cause=complaint,
    )
