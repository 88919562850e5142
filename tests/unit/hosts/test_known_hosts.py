"""Reads settings only. Nothing here connects, and the tools run with no network."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.core.known_hosts import provenance
from guardfs.core.known_hosts.registries import Settings
from guardfs.core.known_hosts.remotes import destination_of_remote
from guardfs.core.policy.loading import load_policy
from tests.e2e.lived_in import write

A, B, NO = "https://a.example.org", "https://b.example.org", "https://no.example.org"
MIRROR = f"<!-- <url>{NO}</url> -->\n<mirror><url>{A}</url></mirror><repository><url>{B}</url></repository>"


def found(tool, workspace):
    return [url for url in Settings(load_policy([workspace])).registries(tool)[0] if ".example.org" in url]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize(
    ("tool", "file", "text"),
    [
        ("npm", ".npmrc", f"registry={A}/\n@acme:registry={B}\nproxy={NO}\n; registry={NO}\ninit-author-url={NO}\n"),
        ("npm", ".bunfig.toml", f'[install]\nregistry = "{A}"\n[install.scopes]\nacme = {{ url = "{B}" }}\n'),
        ("yarn", ".yarnrc", f'registry "{A}"\n"@acme:registry" "{B}"\nproxy "{NO}"\n'),
        ("yarn", ".yarnrc.yml", f"npmRegistryServer: {A}\nnpmScopes:\n  acme:\n    npmRegistryServer: '{B}'\n"),
        ("pip", ".config/pip/pip.conf", f"[global]\nextra-index-url =\n  {A}\n  {B}\nproxy = {NO}\n"),
        ("uv", ".config/uv/uv.toml", f'index-url = "{A}"\npublish-url = "{NO}"\n[[index]]\nurl = "{B}"\n'),
        ("poetry", ".config/pypoetry/config.toml", f'[repositories]\na.url = "{A}"\nb.url = "{B}"\n'),
        ("cargo", "moved/config.toml", f'source.a.registry = "sparse+{A}/"\nregistries.b.index = "sparse+{B}/"\n'),
        ("go", ".config/go/env", f"GOPROXY={A}|{B},direct\n"),
        ("maven", ".m2/settings.xml", MIRROR),
        ("gradle", ".gradle/init.d/a.gradle", f'// {NO}\nmaven {{ url "{A}" }}\nmaven {{ url = uri("{B}") }}\n'),
        ("gem", ".gemrc", f":sources:\n- {A}\n- {B}\nhttp_proxy: {NO}\n"),
        ("conda", ".condarc", f"channel_alias: {A}\nchannels:\n  - {B}\nproxy_servers:\n  https: {NO}\n"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_each_tools_settings_give_its_registries(home, workspace, monkeypatch, tool, file, text, saved):
    monkeypatch.setenv("PATH", str(workspace))  # so that no tool starts
    monkeypatch.setenv("CARGO_HOME", str(home / "moved"))
    write(home, {file: saved(text)})
    assert found(tool, workspace) == [A, B]


@pytest.mark.parametrize(
    ("tool", "program"),
    [("npm", "npm"), ("uv", "uv"), ("pip", "pip3"), ("go", "go"), ("cargo", "cargo"), ("maven", "mvn")],
)
def test_a_stock_tool_tells_its_registry(workspace, monkeypatch, tool, program):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    cargo = Path(shutil.which("cargo")).resolve()
    if cargo.name == "rustup":
        monkeypatch.setenv("RUSTUP_HOME", str(cargo.parents[2] / ".rustup"))
    assert shutil.which(program)
    urls, is_whole = Settings(load_policy([workspace])).registries(tool)
    assert urls and is_whole


def test_settings_that_any_run_could_write_do_not_count(home, workspace, monkeypatch):
    monkeypatch.setenv("PATH", str(workspace))
    monkeypatch.setenv("CARGO_HOME", str(home / "moved"))
    write(home, {"moved/config.toml": f'registries.a.index = "{A}"'})
    assert found("cargo", workspace) == [A]
    provenance.begin_run([str(home / "moved")], [])
    provenance.end_run([])
    assert found("cargo", workspace) == []


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://git.example.org/a", "git.example.org:443"),
        ("git@git.example.org:a/b.git", "git.example.org:22"),
        ("ssh://git@git.example.org:2222/a", "git.example.org:2222"),
        ("git://git.example.org/a", "git.example.org:9418"),
        ("work:a", "b.example.org:443"),
        ("../a:b", "None"),
        ("file:///a", "None"),
        ("ext::a.example.org", "None"),
    ],
)
def test_a_remotes_host(home, workspace, url, host):
    write(home, {".gitconfig": f'[url "{B}/"]\ninsteadOf = work:\n'})
    assert str(destination_of_remote(url, Settings(load_policy([workspace])))) == host


def add_remote(top, url):
    (top / ".git").mkdir(parents=True, exist_ok=True)
    with (top / ".git/config").open("a") as file:
        file.write(f'[remote "a"]\nurl = {url}\n')


def guarded(top, work=lambda: None, crashes=False):
    """The remotes that count in a run."""
    git_dirs = [str(top / ".git")] if (top / ".git").exists() else []
    provenance.begin_run([str(top)], git_dirs)
    work()
    remotes = provenance.persons_remotes(git_dirs)
    if not crashes:
        provenance.end_run(git_dirs)
    return remotes


def test_a_sandboxs_remote_never_counts_and_a_later_one_of_the_persons_does(workspace, home):
    add_remote(workspace, "https://token@a.example.org")
    assert guarded(workspace, lambda: add_remote(workspace, NO)) == [A]
    add_remote(workspace, B)
    assert guarded(workspace) == [A, B]
    assert guarded(workspace.rename(home / "moved")) == [A, B]


def test_nor_after_a_crash_or_in_a_repository_that_a_sandbox_made(workspace):
    add_remote(workspace, A)
    guarded(workspace, lambda: (add_remote(workspace, NO), add_remote(workspace / "inner", B)), crashes=True)
    assert [guarded(workspace) for _ in range(2)] == [[A], [A]]
    assert [guarded(workspace / "inner") for _ in range(2)] == [[], []]


@pytest.mark.parametrize("content", [{"version": 2}, {"version": 1, "exposed": 3}])
def test_a_record_that_cannot_be_read_is_refused(home, content):
    write(Path(places.state_dir()), {"provenance.json": json.dumps(content)})
    with pytest.raises(StorageError, match=r"provenance\.json"):
        provenance.exposed_paths()
