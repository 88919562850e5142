"""Tokens in files read as stand-ins, and saves keep the real ones."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
import trio
from mcp import Client, StdioServerParameters

from guardfs import Sandbox
from guardfs.base import places
from guardfs.frontends.phone.pusher import _text as phone_text
from tests.agents.mock_model import MockModel
from tests.agents.real_agents import Claude
from tests.e2e.harness import GUARDFS, PYTHON, answer, guardfs, wait_for
from tests.e2e.lived_in import PRIVATE_KEY, make_repository, on_host, write

MARK = "MadeUp4711"  # in each token, and so in no stand-in


def token(prefix="ghp_", number=0):
    return f"{prefix}{MARK}abcdefghijklmnopqrstuvwx{number:02}"


GITHUB, ANTHROPIC, STRIPE = token(), token("sk-ant-api03-"), token("sk_live_")
ENV = f"PORT=80\nGITHUB_TOKEN={GITHUB}\nSESSION_SECRET=stays-as-it-is\n"
LOGIN = json.dumps({"claudeAiOauth": {"accessToken": token("sk-ant-oat01-"), "refreshToken": token("", 1)}})
REMOTE = {"url": "https://mcp.example.invalid", "headers": {"Authorization": f"Bearer {token('', 3)}"}}
IN_HOME = {
    ".bashrc": f"alias ll='ls -l'\nexport GITHUB_TOKEN={GITHUB}\n. ~/.private-exports\n",
    ".private-exports": f'export OPENAI_API_KEY="{token("")}"\n',
    ".profile": f"export ACME_TOKEN={token('')}\nexport DB='postgres://me:{MARK}@db.example.invalid/a'\n",
    ".config/fish/config.fish": f"set -gx ANTHROPIC_API_KEY {ANTHROPIC}\nset -gx MISTRAL_API_KEY {token('')}\n",
    ".netrc": f"machine git.example.invalid\n  login me\n  password {token('', 2)}\n",
    "dotfiles/zshrc": f"export ANTHROPIC_API_KEY={ANTHROPIC}\n",
    ".claude/settings.json": json.dumps({"env": {"ANTHROPIC_AUTH_TOKEN": token("")}}),
    ".claude.json": json.dumps({"mcpServers": {"gh": {"env": {"GITHUB_PERSONAL_ACCESS_TOKEN": GITHUB}}}}),
    ".claude/.credentials.json": LOGIN,
    ".codex/config.toml": f'[mcp_servers.gh.env]\nGITHUB_TOKEN = "{GITHUB}"\n',
    ".gemini/settings.json": json.dumps({"mcpServers": {"acme": REMOTE}}),
    ".config/gh/hosts.yml": f"github.com:\n    oauth_token: {token('gho_')}\n    user: me\n",
    ".git-credentials": f"https://me:{token('')}@git.example.invalid\n",
    ".npmrc": f"//npm.example.invalid/:_authToken={token('')}\n",
    ".config/pip/pip.conf": f"[global]\nindex-url = https://me:{token('')}@index.example.invalid/simple\n",
    ".aider.conf.yml": f"anthropic-api-key: {ANTHROPIC}\n",
    ".qwen/oauth_creds.json": json.dumps({"access_token": token(""), "refresh_token": token("", 1)}),
    ".copilot/config.json": json.dumps({"copilot_tokens": {"https://github.com:me": token("gho_")}}),
    ".config/goose/secrets.yaml": f"OPENAI_API_KEY: {token('')}\n",
    ".config/stripe/config.toml": f"[default]\nlive_mode_api_key = '{STRIPE}'\n",
    ".local/share/com.vercel.cli/auth.json": json.dumps({"token": token("")}),
    "other/.env": f"PORT=80\nGITHUB_TOKEN={GITHUB}\n",
    "other/.envrc": f"export GITHUB_TOKEN={GITHUB}\nexport ACME_TOKEN={token('')}\n",
    "other/.npmrc": f"//npm.example.invalid/:_authToken={token('')}\n",
}
IN_WORKSPACE = {
    ".env": ENV,
    ".envrc": f"export ANTHROPIC_API_KEY={ANTHROPIC}\n",
    ".dev.vars": f'STRIPE_SECRET_KEY="{STRIPE}"\n',
    "apps/wéb site/.env.local": f"\ufeffGH_TOKEN={GITHUB}\r\n",
    ".mcp.json": json.dumps({"mcpServers": {"acme": REMOTE}}),
    ".claude/settings.local.json": json.dumps({"env": {"GH_TOKEN": GITHUB}}),
}
MAP = "import mmap, sys; f = open(sys.argv[1]); print(mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ)[:])"


@pytest.mark.parametrize("options", [[], ["--no-exec-gate"], ["--draft"]], ids=["native", "no listener", "draft"])
def test_no_planted_token_prints(run, home, workspace, options):
    write(home, IN_HOME | {"Downloads/server": PRIVATE_KEY + "x" * 64 + MARK})
    write(workspace, IN_WORKSPACE)
    (home / ".zshrc").symlink_to("dotfiles/zshrc")
    os.link(home / ".bashrc", home / "second-name")
    paths = [*(home / name for name in ("second-name", *IN_HOME)), *(workspace / name for name in IN_WORKSPACE)]
    script = f"""cat "$@"; echo END; . ~/.profile; env; gh auth token; {PYTHON} -c '{MAP}' ~/.bashrc
        cat ~/Downloads/server
        echo url=https://git.example.invalid | git -c credential.helper=store credential fill"""

    result = run(
        ["bash", "-c", script, "bash", *paths],
        *("--profile", "claude", *options),
        answer="deny",
    )

    assert [line for line in (result.stdout + result.stderr).splitlines() if MARK in line] == []
    refused = [home / name for name in (".qwen/oauth_creds.json", ".copilot/config.json", "Downloads/server")]
    assert [(each["path"], each["risk_type"]) for each in result.questions] == [
        (str(path), "secret_read") for path in refused
    ]
    printed, rest = result.stdout.split("END\n")
    assert len(printed.encode()) == sum(path.stat().st_size for path in paths if path not in refused)
    assert "alias ll='ls -l'\nexport GITHUB_TOKEN=ghp_" in printed
    assert "\nSESSION_SECRET=stays-as-it-is\n" in printed
    assert all(part in rest for part in ("\ngho_", 'b"alias ll', "\npassword="))


@pytest.mark.parametrize("options", [[], ["--draft"]], ids=["plain", "draft"])
def test_a_read_only_folder_shows_stand_ins(run, home, options):
    files = {
        ".envrc": f"export ACME_TOKEN={token('')}\n",
        "app/.mcp.json": json.dumps({"env": {"GH_TOKEN": GITHUB}}) + "\n",
        ".git/config": f'[remote "origin"]\n\turl = https://me:{GITHUB}@github.com/a/b\n',
        "zshrc": f"export ANTHROPIC_API_KEY={ANTHROPIC}\n",
        "passed/.envrc": f"export STRIPE_SECRET_KEY={STRIPE}\n",
    }
    write(home / "lib", files)
    (home / ".zshrc").symlink_to("lib/zshrc")
    options = [*options, "--read-only", home / "lib", "--pass-secret", home / "lib/passed/.envrc"]

    result = run(f"cd ~/lib; cat {' '.join(files)}; echo >> .envrc", *options)

    assert len(result.stdout) == len("".join(files.values()))
    assert [line for line in result.stdout.splitlines(keepends=True) if MARK in line] == [files["passed/.envrc"]]
    assert "Read-only file system" in result.stderr


@pytest.mark.parametrize("options", [[], ["--draft"]], ids=["plain", "draft"])
def test_the_persons_saves_in_a_read_only_folder_uncover_nothing(start, home, options):
    names = ["replaced/.envrc", "in-place/.envrc", "secret/.env", "new/.envrc"]
    write(home / "lib", dict.fromkeys(names[:3], ENV))
    script = f"cd ~/lib; /bin/echo ready; read; cat {' '.join(names)}; echo >> {names[0]}"
    running = start(script, *options, "--read-only", home / "lib", stdin=subprocess.PIPE)
    wait_for(lambda: "ready" in running.stdout)

    on_host(f"sed -i s/=80/=81/ {names[0]} {names[2]}; echo A=1 >> {names[1]}", home / "lib")
    write(home / "lib", {names[3]: ENV})
    running.process.stdin.close()
    result = running.finish()

    assert (MARK in result.stdout, result.stdout.count("GITHUB_TOKEN=ghp_")) == (False, 3)
    assert (result.stdout.count("PORT=81"), "A=1" in result.stdout) == (1, True)
    assert all(text in result.stderr for text in ("secret/.env: Permission denied", "Read-only file system"))


def test_an_allowed_folder_hides_its_tokens_with_no_listener(run, home):
    write(home, {"lib/app/.env": ENV})

    result = run("cd ~/lib/app; sed -i s/=80/=81/ .env; cat .env", "--no-exec-gate", "--allow", home / "lib")

    assert (MARK in result.stdout, len(result.stdout)) == (False, len(ENV))
    assert (home / "lib/app/.env").read_text() == ENV.replace("=80", "=81")


def test_a_stash_gets_its_tokens_back_in_a_later_run(run, home, workspace, mode):
    make_repository(home, workspace)
    write(workspace, {".env": ENV})

    stashed = run("git stash -qu && git stash pop -q && git stash -qu", *mode)
    popped = run("git stash pop >&2; cat .env", *mode)

    assert f"{workspace}/.env is gone" in stashed.stderr
    assert (MARK in popped.stdout, len(popped.stdout), "stand-in" in popped.stderr) == (False, len(ENV), False)
    assert (workspace / ".env").read_text() == ENV


def test_a_stash_that_the_person_pops_gets_its_tokens_back_at_the_next_start(run, home, workspace):
    make_repository(home, workspace)
    write(workspace, {".env": ENV})
    run("git stash -qu")
    on_host("git stash pop", workspace)
    popped = (workspace / ".env").read_text()

    run("true")

    assert (MARK in popped, (workspace / ".env").read_text()) == (False, ENV)


SAVES = {
    "append": "echo PORT=81 >> {0}; sed -i /PORT=80/d {0}",
    "in place": 'text=$(sed s/PORT=80/PORT=81/ {0}); echo "$text" > {0}',
    "without truncating": f"""{PYTHON} -c 'f = open("{{0}}", "r+"); text = f.read(); f.seek(0)
f.write("#" + text); f.flush(); f.seek(0); f.write(text.replace("=80", "=81")); f.truncate()'""",
    "rename": "sed s/PORT=80/PORT=81/ {0} > {0}.tmp; mv {0}.tmp {0}",
    "rename before the close": f"""{PYTHON} -c 'import os; f = open("{{0}}-new", "w")
f.write(open("{{0}}").read().replace("=80", "=81")); os.replace(f.name, "{{0}}"); f.close()'""",
    "another link": "sed s/PORT=80/PORT=81/ {0} > kept; ln kept new; mv new {0}; cat kept",
    "vim": "vim -u NONE -Nes -c 'set writebackup backupskip= backupcopy=no' -c %s/=80/=81/ -c wq {0}",
    "by way of tmp": "mv {0} /tmp/away; sed s/PORT=80/PORT=81/ /tmp/away > {0}",
}


def test_each_way_of_saving_keeps_the_real_token(run, workspace, mode):
    names = {way: f"{number}/.env" for number, way in enumerate(SAVES)}
    write(workspace, dict.fromkeys([*names.values(), "copied/.env", "renamed/.env", "moved/.env"], ENV))
    script = [SAVES[way].format(name) for way, name in names.items()]
    script += [
        "cd copied; sed -n s/GITHUB_TOKEN/NEXT_PUBLIC_X/p .env > line; cat line >> .env; cp .env .env.local; cd ..",
        "sed -i s/GITHUB_TOKEN/GH_TOKEN/ renamed/.env",
        "mv moved/.env moved/notes; ln moved/.env moved/link; mv moved/.env moved/.env.old; mv moved away",
        "grep -r '' .",
    ]

    result = run("\n".join(script), *mode)

    assert MARK not in result.stdout + result.stderr
    saved = {way: sorted((workspace / name).read_text().split()) for way, name in names.items()}
    assert saved == dict.fromkeys(SAVES, sorted(ENV.replace("=80", "=81").split()))
    assert (workspace / "copied/.env").read_text() == ENV + (workspace / "copied/line").read_text()
    assert [MARK in (workspace / name).read_text() for name in ("copied/line", "copied/.env.local", "kept")] == [
        False
    ] * 3
    assert (workspace / "away/.env.old").read_text() == ENV
    assert f"{workspace}/renamed/.env now holds a stand-in" in result.stderr
    rewound = guardfs("rewind", "--yes", cwd=workspace)
    assert rewound.returncode == 0, rewound.stdout + rewound.stderr
    assert {path.read_text() for path in workspace.glob("*/.env*")} == {ENV}
    assert len(list(workspace.glob("*/.env"))) == len(SAVES) + 3


def test_the_persons_saves_uncover_nothing(start, workspace):
    write(workspace, {".env": ENV, ".env.local": ENV, ".dev.vars": "PORT=80\n"})
    script = "echo ready; read; /bin/echo again; read; cat .env .env.local .env.swp .dev.vars new/.env"
    inner = f"bwrap --dev-bind / / bash -c '{script}'"
    running = start(inner, stdin=subprocess.PIPE)
    wait_for(lambda: "ready" in running.stdout)

    write(workspace, {"saved": ENV + "A=1\n", ".env.local": ENV + "B=2\n", ".dev.vars": ENV, "new/.env": ENV})
    (workspace / "saved").rename(workspace / ".env")
    with open(workspace / ".env.swp", "w") as swap_file:  # vim keeps it open, and fills it later
        os.write(running.process.stdin.fileno(), b"\n")
        wait_for(lambda: "again" in running.stdout)
        print(ENV, file=swap_file, flush=True)
        running.process.stdin.close()
        printed = running.finish().stdout

    assert (MARK in printed, printed.count("GITHUB_TOKEN=ghp_")) == (False, 5)
    assert ("A=1" in printed, "B=2" in printed) == (True, True)
    assert (workspace / ".env").read_text() == ENV + "A=1\n"


def test_a_token_in_a_remotes_url_is_hidden_and_outlasts_gits_saves(run, workspace):
    on_host(f"git init -q; git remote add origin {(url := f'https://me:{GITHUB}@github.com/a/b')}", workspace)

    printed = run("git remote rename origin other && git config user.name me && git remote -v").stdout

    assert (MARK in printed, printed.count("other\thttps://me:ghp_")) == (False, 2)
    assert f'[remote "other"]\n\turl = {url}\n' in (workspace / ".git/config").read_text()


@pytest.mark.parametrize(
    ("folder", "options"), [("src", []), ("src", ["--draft"]), ("proj", [])], ids=["allowed", "draft", "workspace"]
)
def test_a_project_inside_a_writable_folder_hides_its_tokens(run, home, folder, options):
    first, inner = home / folder / "lib", home / folder / ("lib" if options else "moved")
    write(first, {".env": ENV})
    on_host(f"git init -q; git remote add origin {(url := f'https://me:{GITHUB}@github.com/a/b')}", first)
    script = f"test -d {inner} || mv {first} {inner}; cd {inner}; "
    script += "git remote -v && git config user.name me && git remote -v && cat .env"

    printed = run(script, "--allow", home / folder, *options).stdout

    assert (MARK in printed, printed.count("https://me:ghp_"), printed.count("TOKEN=ghp_")) == (False, 4, 1)
    assert f"\turl = {url}\n" in (settings := (inner / ".git/config").read_text())
    assert ("name = me" in settings) is not bool(options)


def test_a_repository_that_the_person_makes_during_the_run_hides_its_token(start, workspace):
    running = start("echo ready; read; /bin/echo again; read; git -C lib remote -v", stdin=subprocess.PIPE)
    wait_for(lambda: "ready" in running.stdout)
    on_host("git init -q lib", workspace)
    os.write(running.process.stdin.fileno(), b"\n")
    wait_for(lambda: "again" in running.stdout)
    on_host(f"git -C lib remote add origin https://me:{GITHUB}@github.com/a/b", workspace)
    running.process.stdin.close()

    printed = running.finish().stdout

    assert (MARK in printed, printed.count("https://me:ghp_")) == (False, 2)


def test_a_tracked_file_is_left_alone_unless_the_sandbox_added_it(run, workspace, mode):
    write(workspace, {".env.test": ENV})
    on_host("git init -q; git add .env.test; git -c user.name=a -c user.email=a@b commit -qm a", workspace)
    write(workspace, {".env": ENV})

    first = run("git diff --exit-code && git add .env && cat .env.test", *mode)
    second = run("cat .env", *mode)

    assert first.stdout == ENV
    assert (MARK in second.stdout, len(second.stdout)) == (False, len(ENV))


def test_saves_in_the_home_keep_the_real_token(run, home):
    write(home, IN_HOME)
    count = """python3 -c 'import json, os; path = os.path.expanduser("~/.claude.json")
json.dump(json.load(open(path)) | {"numStartups": 2}, open(path + ".tmp.1", "w"), indent=2)
os.rename(path + ".tmp.1", path)'"""

    result = run(
        f"{count}; sed -i s/ll=/la=/ ~/.bashrc; echo A=1 >> ~/other/.env; truncate -s 60 ~/other/.env; cat ~/.bashrc",
        *("--profile", "claude"),
        answer="approve",
    )

    assert MARK not in result.stdout + json.dumps(result.questions)
    assert {each["path"] for each in result.questions} == {f"{home}/.bashrc", f"{home}/other/.env"}
    assert (home / ".bashrc").read_text() == IN_HOME[".bashrc"].replace("ll=", "la=")
    assert json.loads((home / ".claude.json").read_text()) == json.loads(IN_HOME[".claude.json"]) | {"numStartups": 2}
    assert MARK not in (home / "other/.env").read_text()  # a token that was cut short is not laid bare


def test_git_asks_to_store_a_login_only_if_it_is_new(run, home):
    logins = f"https://me:{GITHUB}@github.com\nhttps://me:{token('')}%2F!@git.example.invalid\n"
    write(home, {".git-credentials": logins, ".gitconfig": "[credential]\nhelper = store\n"})
    script = """echo url=https://git.example.invalid | git credential fill | git credential approve; echo used >&2
        echo url=https://me:made-up@new.example.invalid | git credential approve"""

    result = run(script, answer="approve")

    assert result.stderr.startswith("used\n")
    assert [(each["path"], "new.example" in each["diff"]) for each in result.questions] == [
        (f"{home}/.git-credentials", True)
    ], result.questions
    assert (home / ".git-credentials").read_text() == f"https://me:made-up@new.example.invalid\n{logins}"


def test_an_edit_in_place_reaches_the_host_before_any_further_command(start, workspace):
    write(workspace, {".env": ENV})
    running = start("sleep 0.3; echo A=1 >> .env; read", stdin=subprocess.PIPE)

    wait_for(lambda: (workspace / ".env").read_text() == ENV + "A=1\n")

    running.process.stdin.close()
    running.finish()


AGENT = """
import json, os, subprocess
path = os.path.expanduser("~/.claude/.credentials.json")
with open(path) as held:
    print("agent:", held.read(), flush=True)
    subprocess.run(["bash", "-c", f"cat {path}; echo; ln -s {path} /tmp/link; (exec -a claude cat {path}); echo"])
for name in (path, "/tmp/link", "/etc/hostname"):
    call = {"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {"file_path": name}, "cwd": "/"}
    script = os.environ["CLAUDE_CODE_PLUGIN_DIRS"] + "/before"
    hook = subprocess.run(["sh", script], input=json.dumps(call), text=True, capture_output=True)
    print("hook:", "your own login" in hook.stdout + hook.stderr)
renewed = json.load(open(path)) | {"renewed": True}
blank = {"claudeAiOauth": {"accessToken": "", "refreshToken": ""}}
for content, name in ((renewed, path), (blank, path), (blank, path + ".tmp")):
    with open(name, "w") as file:
        json.dump(content, file)
    os.rename(name, path)
"""


def test_a_login_is_real_for_the_agent_alone_and_is_never_blanked(run, home, workspace):
    write(home, {".claude/.credentials.json": LOGIN})

    result = run(
        ["bash", "-c", f'exec -a claude {shutil.which("python3", path="/usr/bin")} -c "$0"', AGENT],
        "--profile",
        "claude",
    )

    own, command, impostor, *hooks = result.stdout.splitlines()
    assert own == f"agent: {LOGIN}"
    assert (MARK in command, len(command), impostor) == (False, len(LOGIN), command)
    assert hooks == ["hook: True", "hook: True", "hook: False"]
    assert json.loads((home / ".claude/.credentials.json").read_text()) == json.loads(LOGIN) | {"renewed": True}
    assert "blanked the login" in result.stderr


def test_claude_uses_its_login_and_edits_a_covered_file_and_its_model_sees_no_token(run, home, workspace):
    login = {"accessToken": token(""), "refreshToken": token("", 1), "expiresAt": 2**42, "scopes": ["user:inference"]}
    write(home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": login})})
    write(workspace, {".env": ENV})
    with closing(MockModel()) as model:
        claude = Claude(home, model)
        del claude.environment["ANTHROPIC_API_KEY"]
        model.calls = [
            ("Read", {"file_path": f"{workspace}/.env"}),
            ("Edit", {"file_path": f"{workspace}/.env", "old_string": "PORT=80", "new_string": "PORT=81"}),
            ("Read", {"file_path": f"{home}/.claude/.credentials.json"}),
            claude.shell("cat .env; grep Token ~/.claude/.credentials.json"),
        ]

        result = run(claude.command, env=claude.environment, timeout=100)

    assert len(model.results) == 4, result.stdout + result.stderr
    assert model.last_headers["Authorization"] == f"Bearer {token('')}"
    assert MARK not in json.dumps(model.last_request)
    assert ("your own login" in model.results[2], "refreshToken" in model.results[3]) == (True, True)
    assert (workspace / ".env").read_text() == ENV.replace("=80", "=81")


def test_accepting_a_draft_puts_the_real_tokens_back(run, home, workspace):
    write(home, {"other/app.env": ENV})
    write(workspace, {"app/.env": ENV})

    result = run("sed -i s/=80/=81/ app/.env; echo A=1 >> ~/other/app.env; cat app/.env ~/other/app.env", "--draft")
    accepted = guardfs("accept", "--yes", cwd=workspace)

    assert MARK not in result.stdout + accepted.stdout + accepted.stderr
    assert (workspace / "app/.env").read_text() == ENV.replace("=80", "=81")
    assert (home / "other/app.env").read_text() == ENV + "A=1\n"


async def from_mcp_server(workspace):
    async with Client(StdioServerParameters(command=GUARDFS, args=["mcp"], cwd=workspace, env=dict(os.environ))) as mcp:
        return [str(await mcp.call_tool(f"guardfs_{name}", {})) for name in ("status", "why_refused", "checkpoints")]


def test_with_an_open_network_tokens_are_real_and_still_reach_no_record(start, home, workspace, monkeypatch):
    model = f'[model]\ncommand = ["sh", "-c", "cat >> {home}/told; echo Risk: low"]'
    write(home, IN_HOME | {".config/guardfs/policy.toml": model})
    write(workspace, IN_WORKSPACE)
    monkeypatch.setenv("MISTRAL_API_KEY", token("", 9))
    script = """cat .env ~/.bashrc; sed -i s/80/81/ .env; rm .dev.vars .mcp.json
        sed -i '1i# A' ~/.profile ~/.bashrc ~/.netrc~ ~/.qwen/oauth_creds.json
        bash -c "pip install git+https://$MISTRAL_API_KEY@localhost/a"; git push -f $MISTRAL_API_KEY
        bash -c "sudo $MISTRAL_API_KEY"; touch ~/$MISTRAL_API_KEY; echo ready; read"""
    shutil.copy(home / ".netrc", home / ".netrc~")
    running, texts = start(script, "--network", "open", stdin=subprocess.PIPE), []
    with subprocess.Popen([GUARDFS, "web", "--no-open"], stdout=subprocess.PIPE, text=True) as web:
        try:
            origin, key = web.stdout.readline().strip().split("/#key=")

            def page(view, **fields):
                reply = httpx2.get(f"{origin}/view/{view}", params=fields, headers={"X-Guardfs-Key": key})
                return reply.raise_for_status().text

            while (question := wait_for(lambda: running.fresh_question() or "ready" in running.stdout)) is not True:
                texts += [json.dumps(question), phone_text(question), page("questions")]
                answer(question, "approve" if question["raw_command"].startswith("sed") else "deny")
            texts += [guardfs("status", "--json").stdout, *trio.run(from_mcp_server, workspace)]
            running.process.stdin.close()
            result, session = running.finish(), running.questions[0]["session"]
            first = json.loads(guardfs("checkpoints", "--json", cwd=workspace).stdout.splitlines()[0])["id"]
            texts += [page("runs"), page("run", session=session), page("changes", workspace=workspace, old=first)]
        finally:
            web.kill()
    for command in ("diff --all", "review", "review --json", "log --json"):
        texts.append(guardfs(*command.split(), cwd=workspace).stdout)
    stored = [each for each in Path(places.state_dir()).rglob("*") if each.is_file() and "history" not in each.parts]
    texts += [path.read_text(errors="replace") for path in (*stored, home / "told")]

    assert result.stdout.startswith(ENV + IN_HOME[".bashrc"])
    assert result.stderr.count("tokens are real") == 1
    lines = "\n".join(texts).splitlines()
    assert not (leaks := re.findall(f".{{0,60}}{MARK}", "\n".join(lines))), "\n".join(leaks)
    assert {" export ACME_TOKEN=***1", " GITHUB_TOKEN=***1", "   password ***1"} <= set(lines)


def test_a_passed_secret_is_real_in_the_environment_and_in_files(run, workspace, monkeypatch):
    write(workspace, {".env": f"{ENV}STRIPE_API_KEY={STRIPE}\n"})
    for name in ("ACME_TOKEN", "OTHER_TOKEN"):
        monkeypatch.setenv(name, token(name))
    script, names = "env | grep _TOKEN=; cat .env", ["ACME_TOKEN", "GITHUB_TOKEN"]

    printed = run(script, *(f"--pass-secret={name}" for name in names)).stdout
    with Sandbox(workspace, pass_secret=names) as box:
        assert box.run(script).stdout == printed

    assert [line.partition("=")[0] for line in printed.splitlines() if MARK in line] == names
    misused = guardfs("run", f"--pass-secret=GH_TOKEN={GITHUB}", "--", "true", cwd=workspace)
    assert (misused.returncode, "name alone" in misused.stderr, MARK in misused.stderr) == (125, True, False)
