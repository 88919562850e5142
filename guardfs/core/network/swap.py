"""Decides which connections are opened to swap their stand-ins. All others keep the plain relay."""

from collections.abc import Container
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

import trio

from guardfs.base.hosts import LOCALHOST, Destination
from guardfs.core.network.authority import Certificates
from guardfs.core.secrets.vault import Vault

if TYPE_CHECKING:
    from guardfs.core.network.opening import Contexts


class Swap:
    """One for each run."""

    def __init__(self, vault: Vault, certificates: Certificates) -> None:
        self.vault, self._certificates = vault, certificates
        self.sandbox_ports: Container[int] = ()  # of this machine, where the sandbox's own servers have listened
        self.working: set[tuple[str, Destination]] = set()  # the programs that accepted the certificate for a site

    async def real_values(self, site: Destination, tls: bool) -> dict[bytes, bytes]:
        """By stand-in. A file's first read can add one, so ask anew for each request."""
        if site.host == LOCALHOST and site.port in self.sandbox_ports:
            return {}
        return await trio.to_thread.run_sync(self._look_up, site, tls, abandon_on_cancel=True)

    def _look_up(self, site: Destination, tls: bool) -> dict[bytes, bytes]:
        if pairs := self.vault.pairs(site, tls):
            import_module("guardfs.core.network.opening")  # here, because it would stall the loop
        return {pair.stand_in: pair.real for pair in pairs}

    @cached_property
    def contexts(self) -> "Contexts":
        from guardfs.core.network.opening import Contexts

        return Contexts(self._certificates)
