"""What a finding tells the gate, the hooks and a person."""

import json
import os

import pytest

from guardfs.base.language import language


@pytest.mark.parametrize(
    "argv",
    [
        [],
        ["bash", "-c", "rm -rf a"],
        ["env", "rm", "-rf", "a"],
        ["xargs", "rm", "-rf"],
        ["find", ".", "-exec", "rm", "-r", "{}", ";"],
        ["npx", "--no-install", "prisma", "migrate", "reset"],
        ["cp", "a", "/etc/a"],
        ["python3", "-Im", "ensurepip", "--upgrade", "--default-pip"],
        ["ssh", "git@host.invalid", "git-receive-pack 'a.git'"],
    ],
)
def test_the_gate_leaves_wrappers_shells_and_writes_to_later_checks(classifier, workspace, argv):
    assert classifier.classify_argv(argv, str(workspace)).findings == ()


@pytest.mark.parametrize(
    ("line", "argv"),
    [
        ("timeout 9 npm i 'a'", ["node", "/usr/lib/node_modules/npm/bin/npm-cli.js", "i", "a"]),
        ("npm ci", ["node", "/usr/bin/npm", "ci"]),
        ("python -m pip install a", ["/x/bin/python3.11", "/x/bin/pip3", "install", "a"]),
        ("npx prisma migrate reset", ["node", "node_modules/prisma/build/index.js", "migrate", "reset"]),
        ("rm -rf out*", ["/bin/rm", "-rf", "out2", "out1"]),
        ("env A=1 git reset --hard", ["/usr/lib/git-core/git", "reset", "--hard"]),
    ],
)
def test_a_command_has_one_key_in_a_line_and_at_the_gate(classifier, findings, workspace, line, argv):
    (workspace / "out1").mkdir()
    (workspace / "out2").mkdir()

    (at_gate,) = classifier.classify_argv(argv, str(workspace)).findings

    assert [finding.key for finding in findings(line)] == [at_gate.key]


def test_other_commands_have_other_keys(findings):
    lines = ["rm -r .", "cd a; rm -r .", "npm i a", "npm i b", "npm i 'a b'", "npm i a b", "git clean -f"]

    assert len({findings(line)[0].key for line in lines}) == len(lines)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("cd src && rm -rf a ../b", ["src/a", "b"]),
        ("rm -r link", ["link"]),
        ("rm -r link/", ["src"]),
        ('rm -r "$unknown" a', ["a"]),
        ("find src -name a -delete", ["src"]),
        ("git -C src reset --hard", [""]),
        ("cd src; git clean -fd", [""]),
        ("git push -f", []),
    ],
)
def test_a_finding_names_what_would_be_destroyed(findings, workspace, line, names):
    (workspace / "src").mkdir()
    (workspace / ".git").mkdir()
    (workspace / "link").symlink_to("src")

    assert findings(line)[0].discards == tuple(str(workspace / name) for name in names)


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("pip install --user a", ".local/lib"),
        ("npm i -g --prefix ~/tools a", "tools/bin"),
        ("uv tool install a", ".local/share/uv"),
        ("pipx install a", ".local/bin"),
        ("cargo install a", ".cargo/bin"),
        ("go install a@latest", "go/bin"),
    ],
)
def test_a_global_installer_is_high_and_opens_its_folders(findings, home, monkeypatch, line, folder):
    for name in ("CARGO_HOME", "GOPATH", "PYTHONUSERBASE"):
        monkeypatch.delenv(name, raising=False)

    (finding,) = findings(line)

    assert finding.severity == "high"
    assert str(home / folder) in finding.opens
    assert str(home / folder) in finding.explanation


def test_a_local_install_is_medium_and_opens_nothing(findings):
    assert [(found.severity, found.opens) for found in findings("pip install a; npm i a")] == [("medium", ())] * 2


def test_npm_opens_the_prefix_that_it_would_use(findings, home, monkeypatch):
    nvm = home / ".nvm/versions/node/v22"
    (nvm / "bin").mkdir(parents=True)
    (nvm / "bin/node").touch()
    monkeypatch.delenv("npm_config_prefix", raising=False)
    monkeypatch.delenv("NPM_CONFIG_PREFIX", raising=False)
    monkeypatch.setenv("PATH", str(nvm / "bin"))
    assert str(nvm / "lib") in findings("npm i -g a")[0].opens

    (home / ".npmrc").write_bytes(b"\xef\xbb\xbfprefix = ~/my tools\r\n")
    assert str(home / "my tools/lib") in findings("npm i -g a")[0].opens


def test_an_installer_never_opens_the_home(findings, home, monkeypatch):
    monkeypatch.setenv("PNPM_HOME", str(home))

    assert findings("pnpm add -g a")[0].opens == ()


def test_a_protected_path_outside_gives_both_findings(findings, home):
    found = {(finding.risk_type, finding.path) for finding in findings("cp dotfiles/.bashrc ~")}

    assert found == {("protected_path", str(home / ".bashrc")), ("write_outside_workspace", str(home / ".bashrc"))}


def test_a_write_follows_a_symlink_and_a_delete_does_not(findings, workspace, home):
    (workspace / "link").symlink_to(home / "笔记 é.txt")

    assert [(finding.path, finding.operation) for finding in findings("ls > link")] == [(f"{home}/笔记 é.txt", "write")]
    assert findings("rm link") == ()


def test_moving_a_folder_is_judged_by_the_rules_beneath_it(classifier_with, workspace):
    (workspace / "docs/refs").mkdir(parents=True)
    (workspace / "src").mkdir()
    classifier = classifier_with(project='[[path]]\nglob = ["docs/refs/**"]\nwrite = "deny"')

    assert classifier.classify_line("mv docs old", str(workspace)).decision == "deny"
    assert classifier.classify_line("mv src old", str(workspace)).decision == "allow"


@pytest.mark.parametrize("line", ["tar czf a.tgz ~/.ssh", "cat ~/.ssh/*", "grep -r KEY ~/.ssh", "cat link"])
def test_a_secret_is_found_through_its_folder_a_wildcard_or_a_link(findings, home, workspace, line):
    (home / ".ssh").mkdir()
    (home / ".ssh/id_ed25519").touch()
    (workspace / "link").symlink_to(home / ".ssh/id_ed25519")

    assert [(finding.risk_type, finding.operation) for finding in findings(line)] == [("secret_read", "read")]


def test_each_subcommand_has_its_own_words(findings):
    lines = [
        "npm ci",
        "npm install",
        "npm install a",
        "yarn add a",
        "pip uninstall a",
        "pnpm update",
        "uv lock",
        "apt update",
    ]

    assert len({findings(line)[0].approval_message.partition(": ")[2] for line in lines}) == len(lines)


def test_findings_are_explained_in_chinese(findings, monkeypatch):
    monkeypatch.setenv("GUARDFS_LANG", "zh")
    language.cache_clear()

    removal, reset = findings("pip uninstall a; git reset --hard")

    assert "移除" in removal.approval_message
    assert "未提交" in reset.explanation


@pytest.mark.parametrize("line", ["npm run setup", "yarn setup", "cd src && pnpm run setup"])
def test_a_script_is_shown_and_not_judged(classifier, workspace, line):
    (workspace / "package.json").write_text("\ufeff" + json.dumps({"scripts": {"presetup": "ls", "setup": "rm -r a"}}))

    report = classifier.classify_line(line, str(workspace))

    assert report.decision == "allow"
    assert [(script.name, script.text) for script in report.scripts] == [("presetup", "ls"), ("setup", "rm -r a")]


@pytest.mark.parametrize(
    "argv",
    [
        ["pnpm", "--filter", "@a/web", "test"],
        ["node", "/usr/bin/npm", "-w", "apps/web", "t"],
        ["npm --prefix apps/web test"],
    ],
)
def test_a_process_shows_the_script_of_the_package_that_it_names(classifier, workspace, argv):
    (workspace / "apps/web").mkdir(parents=True)
    (workspace / "package.json").write_text('{"scripts": {"test": "root"}}')
    (workspace / "apps/web/package.json").write_text('{"name": "@a/web", "scripts": {"test": "vitest"}}')

    assert [script.text for script in classifier.scripts_of(argv, str(workspace))] == ["vitest"]


def test_a_package_file_that_is_a_fifo_does_not_stall_the_check(classifier, workspace):
    os.mkfifo(workspace / "package.json")

    assert classifier.classify_line("npm test", str(workspace)).scripts == ()
