"""The tables that configure one part of guardfs each. Only the user's own policy file may hold them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, StringConstraints, model_validator

from guardfs.base.language import tr
from guardfs.schema.strict import PathText, StrictModel


class SandboxSettings(StrictModel):
    allow: list[PathText] = Field(default_factory=list)
    guard: list[PathText] = Field(default_factory=list)
    read_only: list[PathText] = Field(default_factory=list)
    expose: list[PathText] = Field(default_factory=list)
    private: list[PathText] = Field(default_factory=list)
    private_for: dict[str, list[PathText]] = Field(default_factory=dict)
    layered: list[PathText] = Field(default_factory=list)
    shared: list[PathText] = Field(default_factory=list)
    fresh: list[PathText] = Field(default_factory=list)
    undrafted: list[PathText] = Field(default_factory=list)
    toolchains: list[PathText] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    unset: list[str] = Field(default_factory=list)
    pass_secrets: list[str] = Field(default_factory=list)


class AgentSettings(StrictModel):
    flags: list[PathText] = Field(default_factory=list)
    optional_flags: list[PathText] = Field(default_factory=list)
    remote_flags: list[PathText] = Field(default_factory=list)


class ModelSettings(StrictModel):
    """Which model explains a question."""

    api: Literal["openai", "anthropic"] = "openai"
    url: Annotated[str, Field(pattern=r"^https?://[^\s/]\S*$")] | None = None
    name: Annotated[str, Field(min_length=1)] | None = None
    key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    command: Annotated[list[PathText], Field(min_length=1)] | None = None
    timeout: Annotated[float, Field(gt=0, le=300)] | None = None

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError(tr("give either url or command"))
        if self.url is not None and self.name is None:
            raise ValueError(tr("give the model's name beside its url"))
        return self


class StoreSettings(StrictModel):
    """How much the log or the undo data may hold."""

    max_days: PositiveInt | None = None
    max_megabytes: PositiveInt | None = None


class CheckpointSettings(StoreSettings):
    enabled: bool | None = None
    max_file_megabytes: PositiveInt | None = None
    max_files: PositiveInt | None = None


class LimitSettings(StrictModel):
    processes: Annotated[int, Field(gt=0, le=1 << 22)] | None = None
    memory_megabytes: Annotated[int, Field(gt=0, le=1 << 32)] | None = None
    free_disk_megabytes: Annotated[int, Field(ge=0, le=1 << 32)] | None = None


class WatchSettings(StrictModel):
    folders: list[PathText] = Field(default_factory=list)


def _anchored(path: str) -> str:
    if path != "~" and not path.startswith(("/", "~/", "$XDG_RUNTIME_DIR/")):
        raise ValueError(tr("a service has no current folder, so start the path with /, ~/ or $XDG_RUNTIME_DIR/"))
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
