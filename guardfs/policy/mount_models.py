"""The `[[mount]]` tables: standing mounts for the service."""

from guardfs.policy.strict import PathText, StrictModel


class StandingMount(StrictModel):
    name: str
    source: PathText
    mountpoint: PathText
