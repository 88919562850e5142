"""Takes the secrets out of a run's environment, and tells the person what that changed."""

import os
import zlib
from collections.abc import Sequence
from itertools import chain
from typing import Any

from guardfs.base.files import HOST
from guardfs.base.language import tr
from guardfs.base.storage import cached
from guardfs.base.text import printable, say
from guardfs.core.known_hosts.endpoints import given_endpoints, settings_texts
from guardfs.core.policy.verdicts import Policy
from guardfs.core.secrets.environment import screen, secrets_in_env_tables, unswappable
from guardfs.core.secrets.vault import Vault

_MAX_DOTENV_BYTES = 1 << 20


def hide_secrets(job: dict[str, Any], vault: Vault, policy: Policy, agent: str | None, passed: Sequence[str]) -> None:
    """Changes the environment in the launcher's job."""
    environment, argv = job["environment"], list(map(os.fsdecode, job["argv"]))
    settings = policy.section("sandbox")
    passed = [*passed, *settings.get("pass_secrets", ()), *unswappable(agent, environment, argv, policy.home)]
    if agent and argv:
        vault.audience.given = list(given_endpoints(agent, argv))
    model_keys = [document.content.get("model", {}).get("key_env") for document in policy.documents]
    screened = screen(environment, vault, passed, settings.get("env", {}), model_keys)
    name = f"withheld/{zlib.crc32(os.fsencode(policy.workspaces[0])):08x}"
    withheld = sorted({*screened.withheld, *(_withheld_in_settings(policy, vault) if vault.is_active else ())})
    cached(name, withheld, lambda: _announce(withheld))
    if not vault.is_active and (screened.real_tokens or _has_token_files(policy, vault)):
        say(tr("With `--network open` your tokens are real in the sandbox. `--network ask` gives it stand-ins."))
    job["environment"] = screened.environment


def _withheld_in_settings(policy: Policy, vault: Vault) -> set[str]:
    """The variables in the agents' settings that read as stand-ins, and that no host gets."""
    names = set[str]()
    for path, text in settings_texts(policy.home, policy.workspaces):
        if suspects := list(secrets_in_env_tables(content := text.encode())):
            from guardfs.core.secrets.tracked import TrackedFiles

            if not TrackedFiles(policy).includes(path, content, b"\0"):
                hidden = set(vault.find(content, more=suspects)).intersection(suspects)
                names |= {token.variable for token in hidden if token.variable and not token.url}
    return names - vault.audience.of_variable.keys() - vault.audience.mentioned(list(names))


def _announce(withheld: Sequence[str]) -> None:
    if withheld:
        say(
            tr(
                "These variables look like secrets, and are withheld: {names}. "
                "`--pass-secret NAME` passes one, and `[[secret]]` in your policy binds one to its hosts.",
                names=printable(", ".join(withheld)),
            )
        )


def _has_token_files(policy: Policy, vault: Vault) -> bool:
    from guardfs.core.secrets.project_files import files_in
    from guardfs.core.secrets.token_paths import TokenPaths

    in_home = TokenPaths(policy.home).beneath("/")
    paths = chain(in_home, *map(files_in, policy.workspaces))
    return any(vault.find(HOST.data(path, _MAX_DOTENV_BYTES) or b"", path) for path in paths)
