"""The `[log]`, `[undo]`, `[checkpoints]` and `[watch]` tables."""

from pydantic import Field, PositiveInt

from guardfs.schema.strict import PathText, StrictModel


class LogSettings(StrictModel):
    max_days: PositiveInt | None = None
    max_megabytes: PositiveInt | None = None


class UndoSettings(StrictModel):
    max_days: PositiveInt | None = None
    max_megabytes: PositiveInt | None = None


class WatchSettings(StrictModel):
    folders: list[PathText] = Field(default_factory=list)


class CheckpointSettings(StrictModel):
    enabled: bool | None = None
    max_days: PositiveInt | None = None
    max_megabytes: PositiveInt | None = None
    max_file_megabytes: PositiveInt | None = None
    max_files: PositiveInt | None = None
