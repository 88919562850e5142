"""What the first half of `run` hands to the second."""

import socket
from typing import NamedTuple

from guardfs.base.terms import NetworkMode
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import MountPlan
from guardfs.core.sandbox.spawn import Spawned
from guardfs.core.sandbox.streams import Inheritance
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.run.options import RunOptions


class Prepared(NamedTuple):
    options: RunOptions
    policy: Policy
    plan: MountPlan
    sources: Sources
    footprint: Footprint
    inheritance: Inheritance
    device: int
    mount_reference: int  # if the mount went away while the loop read a request, libfuse would complain on stderr
    spawned: Spawned
    ask_listener: socket.socket
    job: dict[str, object]
    network: NetworkMode
