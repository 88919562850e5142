"""Makes the sandbox's programs trust the relay's authority, beside all that the person's programs trust already.

The authority is added to the system's bundle, to Java's trust store, and to the files that `SSL_CERT_FILE` and similar
variables name.
"""

import glob
import os
from codecs import BOM_UTF8
from collections.abc import Iterator

from guardfs.base.files import HOST
from guardfs.base.places import xdg_dir
from guardfs.core.network.authority import Certificates, load_authority
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.sandbox.streams import INSIDE_DIR
from guardfs.git.layout import authority_files, user_configs
from guardfs.runtime.run.java_trust import mount_java_trust

_INSIDE = f"{INSIDE_DIR}/certificates"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# These add to a program's own list. Node parses the file at each start, so it stays short.
_ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")
# These replace the list.
_REPLACING = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO")
# These too, but their programs do well without them.
_REPLACING_IF_SET = (
    *("CURL_CA_BUNDLE", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"),
    *("CODEX_CA_CERTIFICATE", "npm_config_cafile", "NPM_CONFIG_CAFILE", "YARN_HTTPS_CA_FILE_PATH"),
)
# The keys of npm, pip, cargo and conda that name such a file, each with the variable that outranks it.
_SETTINGS = {
    b"cafile": "npm_config_cafile",
    b"cert": "PIP_CERT",
    b"cainfo": "CARGO_HTTP_CAINFO",
    b"ssl_verify": "REQUESTS_CA_BUNDLE",
}
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"
_MAX_BYTES = 4 << 20


def mount_trust(plan: MountPlan, policy: Policy, scratch: str, overrides: dict[str, str]) -> Certificates:
    """Adds to `overrides`, the variables that outrank the caller's in the sandbox. Returns what the relay needs."""
    authority, variables = load_authority(), os.environ | overrides
    system_paths = list(dict.fromkeys(os.path.realpath(path) for path in _SYSTEM_BUNDLES if os.path.isfile(path)))
    system = next(filter(None, (HOST.data(path, _MAX_BYTES) for path in system_paths)), b"")
    named = [(name, variables[name]) for name in (*_ADDING, *_REPLACING, *_REPLACING_IF_SET) if variables.get(name)]
    named += _in_settings(_persons_settings(policy.home), ["/etc/gitconfig", *user_configs(policy.home)])
    # An earlier sandbox may have written a project's settings, so the guard's own check leaves those out.
    in_project = _in_settings(
        [f"{each}/.npmrc" for each in policy.workspaces], [f"{each}/config" for each in policy.git_dirs]
    )
    persons, projects = (_certificates(each, system_paths) for each in (named, in_project))
    added = b"".join([*persons, *projects, authority.certificate])
    is_node_on_system = os.path.realpath(variables.get(_ADDING[0], "")) in system_paths

    os.mkdir(folder := os.path.join(scratch, "certificates"))
    for name, content in (("added.pem", added), ("bundle.pem", b"%s\n%s" % (system, added))):
        with open(os.path.join(folder, name), "wb") as file:
            file.write(content)
    plan.add(Kind.READ_ONLY, _INSIDE, folder)
    for path in system_paths:
        if plan.mount_at(path).kind is Kind.READ_ONLY:
            plan.add(Kind.READ_ONLY, path, os.path.join(folder, "bundle.pem"))
    mount_java_trust(plan, folder, authority.certificate, variables)

    replacing = [*(_REPLACING if system else ()), *(name for name, _ in (*named, *in_project) if name not in _ADDING)]
    overrides |= dict.fromkeys(_ADDING, f"{_INSIDE}/{'bundle' if is_node_on_system else 'added'}.pem")
    overrides |= dict.fromkeys(replacing, f"{_INSIDE}/bundle.pem")
    return Certificates(authority, system, tuple(persons))


def _persons_settings(home: str) -> list[str]:
    moved = ("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE")
    return [
        *("/etc/npmrc", "/etc/pip.conf", f"{xdg_dir('XDG_CONFIG_HOME', '.config')}/pip/pip.conf"),
        *(f"{home}/{name}" for name in (".npmrc", ".pip/pip.conf", ".condarc")),
        f"{xdg_dir('CARGO_HOME', '.cargo')}/config.toml",
        *(os.environ[name] for name in moved if name in os.environ),
    ]


def _in_settings(files: list[str], git_configs: list[str]) -> list[tuple[str, str]]:
    """Each file of authorities that these settings name, after the variable that outranks the setting."""
    found = [("GIT_SSL_CAINFO", path) for path in authority_files(git_configs)]
    for content in filter(None, (HOST.data(path, _MAX_BYTES) for path in files)):
        for line in content.removeprefix(BOM_UTF8).splitlines():
            key, _, value = line.partition(b"=" if b"=" in line else b":")
            if (variable := _SETTINGS.get(key.strip())) and (path := value.partition(b" #")[0].strip(b" \t\"'")):
                found.append((variable, os.fsdecode(path)))
    return found


def _certificates(named: list[tuple[str, str]], system_paths: list[str]) -> list[bytes]:
    """Those of each file, without the private key that it may also hold. requests takes a folder too."""
    paths = dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for _, path in named if "\0" not in path)
    files = (file for path in paths if path not in system_paths for file in _files_at(path))
    contents = (b"".join(_blocks(HOST.data(file, _MAX_BYTES) or b"")) for file in files)
    return list(dict.fromkeys(filter(None, contents)))


def _files_at(path: str) -> list[str]:
    return glob.glob(f"{glob.escape(path)}/*.[0-9]") if os.path.isdir(path) else [path]


def _blocks(content: bytes) -> Iterator[bytes]:
    for part in content.split(_BEGIN)[1:]:
        body, end, _ = part.partition(_END)
        if end:
            yield b"\n".join([_BEGIN, *body.split(), _END, b""])
