"""The `[model]` table: which model explains a question."""

from guardfs.policy.strict import StrictModel


class ModelSettings(StrictModel):
    url: str | None = None
