"""The `[[mount]]` tables: standing mounts for the service."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from guardfs.schema.strict import PathText, StrictModel


def _anchored(path: str) -> str:
    if path != "~" and not path.startswith(("/", "~/", "$XDG_RUNTIME_DIR/")):
        raise ValueError("a service has no current folder, so start the path with /, ~/ or $XDG_RUNTIME_DIR/")
    return path


AnchoredPath = Annotated[PathText, AfterValidator(_anchored)]


class StandingMount(StrictModel):
    # It becomes part of a unit's name, so it holds nothing that systemd would escape.
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
    source: AnchoredPath
    mountpoint: AnchoredPath
    workspaces: list[AnchoredPath] = Field(default_factory=list)
    policy: AnchoredPath | None = None
    prompt: Literal["auto", "socket", "none"] = "auto"
    timeout: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 300
    allow_other: bool = False
    ask_socket: AnchoredPath | None = None
