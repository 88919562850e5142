"""The proxies in the guard's own environment. A connection through one is judged only by where it leads."""

import re
from collections.abc import Mapping

from guardfs.base.hosts import Destination, destination_of_url

_VARIABLE = re.compile(r"(https?|all)_proxy", re.IGNORECASE)


def take_proxies(environment: Mapping[str, str]) -> tuple[dict[Destination, bool], dict[str, str]]:
    """Returns each proxy with whether it speaks TLS, and the variables to change in the sandbox.

    TLS to a proxy would hide the destination. So programs are told to speak plain HTTP, and the guard adds the TLS.
    """
    proxies, changed = {}, {}
    for name, url in environment.items():
        if _VARIABLE.fullmatch(name) and (proxy := destination_of_url(url)):
            scheme, _, rest = url.rpartition("://")
            login, at, place = rest.rstrip("/").rpartition("@")
            if scheme.lower().startswith("socks") and not re.search(r":\d+$", place):
                proxy = proxy._replace(port=1080)
            proxies[proxy] = scheme.lower() == "https"
            if proxies[proxy]:
                changed[name] = f"http://{login}{at}{proxy}"
    return proxies, changed
