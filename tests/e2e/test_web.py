"""`guardfs web` in a real Chromium."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.harness import GUARDFS, PATIENCE, answer, guardfs, pending
from tests.e2e.lived_in import write

GIT = "git -c user.name=t -c user.email=t@example.invalid"
COMMIT_ALL = f"git init -qb main; git add -A; {GIT} commit -qm base"
HOSTILE = "<img src=x onerror=alert(1)>"
# The elements that are wider than the window or than their own box, and all text but commands, paths and contents.
SURVEY = """() => {
  const shown = [...document.querySelectorAll("body *")].filter((each) => each.checkVisibility());
  const isWide = (each) => each.getBoundingClientRect().right > document.documentElement.clientWidth
    || (!each.matches("select, input") && each.clientWidth && each.scrollWidth > each.clientWidth + 1);
  const prose = [...document.querySelectorAll("body *:not(code, pre, .path, .path *, .diff > :not(.note))")];
  const own = (each) => [...each.childNodes].filter((node) => node.nodeType == Node.TEXT_NODE).map((node) => node.data);
  const texts = prose.flatMap((each) => [...own(each), each.title, each.placeholder]);
  return [shown.filter(isWide).map((each) => each.outerHTML.slice(0, 80)), texts.join("\\n")];
}"""
# Chromium without a window counts every tab as in front. The real notification and tone are still made.
IN_THE_BACKGROUND = """
  Object.defineProperty(document, "hidden", { value: true });
  window.heard = [];
  window.Notification = class extends Notification {
    constructor(...given) { super(...given); heard.push(this.body); }
  };
  const start = OscillatorNode.prototype.start;
  OscillatorNode.prototype.start = function (time) { start.call(this, time); heard.push("ring"); };
"""
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def serve():
    servers = []

    def begin(*options):
        servers.append(server := subprocess.Popen([GUARDFS, "web", "--no-open", *options], stdout=subprocess.PIPE))
        server.address = server.stdout.readline().decode().strip()
        server.origin, server.key = server.address.split("/#key=")
        return server

    yield begin
    for server in servers:
        server.kill()
        server.communicate()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        environment = os.environ | {"HOME": str(tmp_path_factory.mktemp("browser"))}
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline], env=environment)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1000, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        yield page
        assert faults == []


def open_run(page, server, command):
    page.goto(server.address)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name=command).click()


def tick(page, name):
    return page.get_by_role("checkbox", name=name, exact=True)


def confirm(page, button, confirmation):
    """Returns the preview, and leaves the outcome open."""
    page.get_by_role("button", name=button).click()
    expect(final := page.get_by_role("dialog").get_by_role("button", name=confirmation)).to_be_visible()
    preview = page.locator("dialog .plan").inner_text()
    final.click()
    expect(page.get_by_role("button", name="Close")).to_be_visible()
    expect(page.locator("dialog .plan")).to_be_visible()
    return preview


def contents(folder, *names):
    return [path.read_text() if (path := folder / name).exists() else None for name in names]


def card(page, text):
    return page.locator(".question", has=page.locator("h2", has_text=text))


def point_at(page, button):
    """Moves the pointer onto a button once it takes clicks, and returns the place."""
    expect(button).to_be_enabled()
    box = button.bounding_box()
    page.mouse.move(*(place := (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)))
    return place


def test_questions_arrive_live_and_are_answered(serve, page, start, home, workspace):
    page.goto(serve().address)
    expect(page.get_by_text("No question is waiting.")).to_be_visible()
    assert "key" not in page.url
    page.wait_for_function("() => document.images[0].naturalWidth")

    write(home, {"c/d/old": "old\n"})
    script = f"echo a > ~/'{HOSTILE}'; echo b > ~/b; echo c > c; mv c ~/c/d/old; echo > ~/c/unasked"
    running = start(script, prompt="auto")
    expect(page.get_by_role("heading")).to_contain_text(HOSTILE)
    assert page.locator("main img").count() == 0
    page.get_by_role("button", name="allow once").press("Enter")
    expect(page.get_by_role("heading")).to_contain_text(f"{home}/b")
    page.get_by_role("textbox").fill("not there")
    page.get_by_role("textbox").press("Enter")
    expect(last := card(page, f"{home}/c")).to_contain_text("mv wants to replace")
    expect(last).to_contain_text("Started bybash -c")
    last.get_by_text("more answers").click()
    last.get_by_role("combobox", name="always allow").select_option(f"all under {home}/c")
    last.get_by_role("button", name="always allow").click()

    running.process.wait(PATIENCE)
    assert "not there" in running.finish().stderr
    assert [(home / name).exists() for name in (HOSTILE, "b", "c/unasked")] == [True, False, True]
    page.get_by_role("link", name="Grants").click()
    expect(page.locator("main")).to_contain_text(f"{home}/c/**")
    assert guardfs("grant", "project_install", cwd=workspace).returncode == 0
    expect(page.get_by_role("button", name="Revoke")).to_have_count(2)
    page.get_by_role("listitem").filter(has_text="/c/**").get_by_role("button").click()
    expect(page.get_by_role("button", name="Revoke")).to_have_count(1)


def test_a_click_meant_for_a_closed_card_answers_no_other(serve, page, start, home):
    page.goto(serve().address)
    running = start("for name in a b c; do echo x > ~/$name & done; wait")
    expect(page.locator(".question")).to_have_count(3)
    first, second, third = (card(page, each["path"]) for each in pending())
    boxes = [each.bounding_box() for each in (second, third)]

    place = point_at(page, first.get_by_role("button", name="allow once"))
    answer(pending()[0], "deny")
    expect(first).to_contain_class("closed")
    page.mouse.click(*place)
    page.mouse.dblclick(*point_at(page, second.get_by_role("button", name="deny")), delay=100)
    expect(second).to_contain_class("closed")

    assert [each.bounding_box() for each in (second, third)] == boxes
    [left] = pending()
    page.mouse.move(0, 0)
    expect(page.locator(".question")).to_have_count(1)
    third.get_by_role("button", name="allow once").click()
    running.process.wait(PATIENCE)
    assert [str(home / name) for name in "abc" if (home / name).exists()] == [left["path"]]


def test_a_new_card_takes_no_click_at_first(serve, page, start, home):
    page.clock.install()
    page.goto(serve().address)
    expect(page.get_by_text("No question is waiting.")).to_be_visible()
    actions = []
    page.on("request", lambda request: "/action/" in request.url and actions.append(request.url))
    running = start("echo x > ~/a")
    running.question()
    expect(page.locator(".question")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 3"))
    page.reload()
    allow, deny = (page.get_by_role("button", name=name) for name in ("allow once", "deny"))

    expect(allow).to_be_disabled()
    allow.click(force=True)
    deny.click(force=True)
    page.clock.resume()
    deny.click()

    running.process.wait(PATIENCE)
    assert ([url.rpartition("/")[2] for url in actions], (home / "a").exists()) == (["deny"], False)


def test_an_open_card_shows_what_its_question_gains_and_keeps_its_buttons_in_place(serve, page, start, home):
    model = f"until [ -e {home}/go ]; do sleep 0.1; done; echo 'Risk: high'; echo This cannot be undone."
    write(home, {"policy.toml": f'[model]\ncommand = ["sh", "-c", "{model}"]\ntimeout = {PATIENCE}\n'})
    page.goto(serve().address)
    start("echo x > ~/.bashrc", "--policy", home / "policy.toml")
    page.get_by_role("textbox").fill("half typed")
    point_at(page, allow := page.get_by_role("button", name="allow once"))
    before = allow.bounding_box()

    (home / "go").touch()

    expect(page.locator(".question")).to_contain_text("The model (rates it high): This cannot be undone.")
    assert allow.bounding_box() == pytest.approx(before, abs=1)
    expect(page.get_by_role("textbox")).to_have_value("half typed")


def test_a_suspended_guard_is_named_and_its_question_comes_back(serve, page, start):
    page.goto(serve().address)
    running = start("echo x > ~/a")
    expect(page.locator(".question")).to_be_visible()

    running.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("status")).to_contain_text("is suspended")
        expect(page.locator(".question[inert]:not(.closed)")).to_be_visible()
        page.reload()
        expect(page.get_by_role("status")).to_contain_text("is suspended")
        expect(page.get_by_text("No question is waiting.")).to_be_hidden()
    finally:
        running.process.send_signal(signal.SIGCONT)

    page.get_by_role("button", name="allow once").click()
    assert running.process.wait(PATIENCE) == 0


def test_a_connection_that_falls_silent_is_said_and_made_again(serve, page, start):
    page.goto((server := serve()).address)
    expect(page.get_by_text("No question is waiting.")).to_be_visible()

    server.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("is lost")
    expect(page.get_by_text("No question is waiting.")).to_be_hidden()
    server.send_signal(signal.SIGCONT)

    start("echo x > ~/a")
    expect(page.get_by_role("button", name="allow once")).to_be_enabled()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_seven_tabs_all_show_a_question_also_after_the_first_is_closed(serve, page, start):
    address = serve().address
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs:
        tab.goto(address)
        expect(tab.get_by_text("No question is waiting.")).to_be_visible()
    tabs.pop(0).close()

    running = start("echo x > ~/a", prompt="auto")

    for tab in tabs:
        expect(tab.locator(".question")).to_be_visible()
    tabs[-1].get_by_role("button", name="allow once").click()
    assert running.process.wait(PATIENCE) == 0


def test_changed_lines_that_look_like_a_diffs_header_are_shown(serve, page, start, home, workspace):
    write(workspace, {"a.sql": "-- old\n"})
    write(home, {"b.sql": "-- old\n"})
    page.goto(serve().address)
    running = start("sed -i 's/-- old/++ new/' a.sql ~/b.sql")
    wanted = ["@@ -1 +1 @@", "--- old", "+++ new"]

    expect(page.locator(".diff div")).to_have_text(wanted)
    running.finish("approve")
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="sed -i").click()
    expect(page.locator(".sheet .diff div")).to_have_text(wanted * 2)
    page.get_by_text("Timeline and checkpoints").click()
    page.locator(".checkpoint a").first.click()
    expect(page.locator(".sheet .diff div")).to_have_text(wanted)
    since = ("--from", page.locator("select[name=old]").input_value())
    assert "a.sql | +1 -1" in guardfs("diff", "--stat", *since, cwd=workspace).stdout
    for options in ((), since):
        assert "\n".join(wanted) in guardfs("diff", *options, cwd=workspace).stdout
    confirm(page, "Rewind to", "Take it back")
    assert contents(home, "b.sql") + contents(workspace, "a.sql") == ["++ new\n", "-- old\n"]


def test_ticked_changes_are_rewound_as_previewed_and_the_rewind_is_reversed(serve, page, run, home, workspace):
    write(workspace, {"a.txt": "old\n", HOSTILE: "kept\n", ".env": "SESSION_SECRET=made-up-0123\n"})
    write(home, {"b": "old\n", "moved": "m\n", ".ssh/id_rsa": "made-up key\n"})
    script = f"""echo new | tee a.txt ~/b; rm '{HOSTILE}'; seq 50000 > long; printf x > $'\\xff'; echo A=1 >> .env
        mkdir -p ~/made/deep; echo x > ~/made/deep/x; mv ~/moved ~/there; echo >> ~/.ssh/id_rsa"""
    run(script, answer="approve")

    def state():
        return contents(workspace, "a.txt", HOSTILE) + contents(home, "b", "moved", "there", "made/deep/x")

    after = state()
    open_run(page, serve(), "echo new")
    expect(page.locator(".row", has_text="~/b").locator(".diff div")).to_have_text(["@@ -1 +1 @@", "-old", "+new"])
    expect(page.locator(".row", has_text="id_rsa")).to_contain_text("This file is a secret")
    expect(page.locator(".row", has_text=".env")).to_contain_text("SESSION_SECRET=***")
    assert "made-up" not in page.content()

    tick(page, "long").uncheck()
    page.get_by_role("button", name="Rewind what is ticked").click()
    expect(page.locator("dialog .plan")).to_contain_text(HOSTILE)
    write(workspace, {".env": "SESSION_SECRET=made-up-0123\n"})
    page.get_by_role("button", name="Take it back").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("nothing was done")
    assert (state(), ".env" in page.locator("dialog .plan").inner_text()) == (after, False)
    page.get_by_role("button", name="Take it back").click()
    expect(page.locator("dialog .plan")).to_have_text("Done.")
    assert "nothing to undo" in guardfs("undo", "--yes", home / "b", cwd=home).stdout
    assert state() == (before := ["old\n", "kept\n", "old\n", "m\n", None, None])
    assert ({each.name for each in workspace.iterdir()}, (home / "made").exists()) == (
        {"a.txt", HOSTILE, ".env", "long"},
        False,
    )

    confirm(page, "Reverse this rewind", "Bring it back")
    assert state() == after
    page.get_by_role("button", name="Close").click()
    expect(tick(page, "~/b")).to_be_checked()
    expect(page.get_by_role("button", name="Reverse the last rewind")).to_be_hidden()
    confirm(page, "Rewind what is ticked", "Take it back")
    assert (state(), (workspace / "long").exists()) == (before, False)
    page.reload()
    confirm(page, "Reverse the last rewind", "Bring it back")
    assert state() == after

    page.get_by_role("button", name="Close").click()
    expect(tick(page, "long")).to_be_checked()
    (long := page.locator(".row", has_text="long")).locator("summary").click()
    long.locator("button.more").click()
    expect(long.locator(".diff div")).to_have_count(2000)


def test_a_deleted_repository_is_one_row_and_comes_back(serve, page, run, workspace):
    write(workspace, {"a": "old\n"})
    subprocess.run(COMMIT_ALL, shell=True, cwd=workspace, check=True)
    run("rm -rf .git a", answer="approve")
    open_run(page, serve(), "rm -rf")
    expect(page.locator(".row")).to_have_text([re.compile(r"deleted\s+a\s"), "Branches and the index"])

    confirm(page, "Rewind what is ticked", "Take it back")

    expect(page.locator("dialog .plan")).to_have_text("Done.")
    expect(page.locator(".row")).to_have_text([re.compile(r"\(taken back\)")])
    assert subprocess.check_output(["git", "status", "--short", "--branch"], cwd=workspace) == b"## main\n"


def test_a_draft_is_accepted_by_ticks_then_rewound_and_the_rest_discarded(serve, page, run, home, workspace):
    write(workspace, {"src/edited": "old\n", "both": "old\n", "gone/a": "a\n"})
    subprocess.run(COMMIT_ALL, shell=True, cwd=workspace, check=True)
    script = f"""echo night | tee src/edited both unwanted .envrc ~/.bashrc ~/notes; rm -r gone; {GIT} commit -qam night
        mkdir src/a-gen; cd src/a-gen; seq 1001 1600 | xargs touch"""
    run(script, "--draft")
    write(workspace, {"both": "mine\n"})
    open_run(page, serve(), "echo night")
    expect(page.locator(".row", has_text="src/edited").locator(".diff .added")).to_have_text("+night")
    expect(page.locator(".row", has_text="both")).to_contain_text("conflict")
    assert page.locator(".row").count() == 9

    page.get_by_text("(600 files)").click()
    for name in ("src/a-gen/1002", "unwanted"):
        tick(page, name).uncheck()
    tick(page, ".envrc").check()
    expect(page.get_by_text("604 of 607 ticked")).to_be_visible()
    assert "main moves to" in confirm(page, "Accept what is ticked", "Accept these")
    assert contents(workspace, "src/edited", ".envrc", "both", "unwanted") == ["night\n", "night\n", "mine\n", None]
    assert contents(home, "notes", ".bashrc") == ["night\n", None]
    assert (len(os.listdir(workspace / "src/a-gen")), (workspace / "gone").exists()) == (599, False)

    def last_commit():
        return subprocess.check_output(["git", "log", "-1", "--format=%s"], cwd=workspace, text=True).strip()

    assert last_commit() == "night"
    page.get_by_role("button", name="Close").click()
    confirm(page, "Rewind what is ticked", "Take it back")
    assert contents(workspace, "src/edited", ".envrc", "gone/a", "../notes") == ["old\n", None, "a\n", None]
    assert (last_commit(), os.listdir(workspace / "src")) == ("base", ["edited"])
    page.get_by_role("button", name="Close").click()
    assert "unwanted" in confirm(page, "Discard the draft", "Delete the draft")
    expect(page.get_by_text("Its draft has been accepted or discarded.")).to_be_visible()
    assert "has no draft" in guardfs("accept", "--yes", cwd=workspace).stderr


def test_runs_are_marked_and_filtered_and_all_is_chinese_and_fits_a_phone(serve, page, start, run, home, workspace):
    wide = "宽" * 40 + "_" * 90
    write(home, {"二/1": "", "0": "0\n"})
    write(workspace, {"1": "1", "2": "\0"})
    run(f"echo 2 | tee 1 2 {wide} ~/.bashrc; chmod 700 1", "--draft")
    run(f"rm -r 2; echo 3 > {wide}; echo 3 > ~/{wide}", "--unattended")
    call = {"tool_name": "Bash", "tool_input": {"command": "ls > 1"}, "cwd": str(home / "二"), "session_id": "1"}
    guardfs("hook", "claude", input=json.dumps(call | {"hook_event_name": "PreToolUse"}), cwd=home / "二")
    running = start(f"echo 4 > ~/4; echo 4 > ~/二/{wide}; true")
    answer(running.question(), "approve", scope="always")
    running.question()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(serve().address)
    page.get_by_role("link", name="Runs").click()
    marks = ["running", "under hooks alone", "unattended", "draft to review"]
    expect(page.locator(".entry .tag:nth-child(2)")).to_have_text(marks)
    page.get_by_role("searchbox").press_sequentially("ECHO rm")
    expect(page.locator(".entry")).to_have_text([re.compile("unattended")])
    page.get_by_role("searchbox").fill("")
    page.get_by_role("combobox").select_option("~/二")
    expect(page.locator(".entry")).to_have_text([re.compile("hooks alone")])

    def check(landmark):
        expect(page.get_by_text(landmark).first).to_be_visible()
        for closed in page.locator("details").all():
            closed.evaluate("each => each.open = true")
        expect(page.locator("[data-load], [aria-busy]")).to_have_count(0)
        overflowing, text = page.evaluate(SURVEY)
        text = re.sub(r"[\w.~-]*/[!-~]*|\bc[0-9a-f]{6}\b|`.*?`|bash -c .*|echo .*|(tee|chmod|rm) .*", "", text)
        names = {"guardfs", "English", "bash", "policy", "toml"}
        assert (overflowing, set(re.findall("[A-Za-z]{2,}", text)) - names) == ([], set())

    page.get_by_role("button", name="中文").click()
    check("仅使用钩子")
    for link, landmark in (("问题", "想要创建"), ("授权", "撤销")):
        page.get_by_role("link", name=link).click()
        check(landmark)
    page.get_by_role("link", name="运行").click()
    running.process.kill()
    check("被终止")
    for mark, landmark, button in (
        ("仅使用钩子", "当时没有守卫", None),
        ("被终止", "没有记录到答复", None),
        ("待审阅的草稿", "受保护的文件", "接受勾选项"),
        ("无人值守", "允许它的方法", "回退勾选项"),
    ):
        page.get_by_role("link", name="运行").click()
        page.locator(".entry", has_text=mark).click()
        check(landmark)
        if button:
            page.get_by_role("button", name=button).click()
            check("取消")
            page.get_by_role("button", name="取消").click()
    page.locator(".checkpoint a").first.click()
    check("回退到")


def test_a_question_alerts_a_background_tab_and_an_error_shows_at_its_button(serve, page, start, home):
    page.context.grant_permissions(["notifications"])
    page.add_init_script(IN_THE_BACKGROUND)
    page.goto(serve().address)
    expect(page.get_by_text("No question is waiting.")).to_be_visible()
    page.get_by_role("button", name="Alerts").click()
    running = start("echo x > ~/a")
    page.wait_for_function("() => heard.length == 3")
    assert page.evaluate("heard") == ["ring", "ring", running.question()["approval_message"]]

    point_at(page, allow := page.get_by_role("button", name="allow once"))
    page.route("**/action/approve", lambda route: route.continue_(post_data="id=gone-1"))
    allow.click()
    expect(alert := page.get_by_role("alert")).to_contain_text("No question gone-1 is waiting")
    assert alert.bounding_box()["y"] == pytest.approx(allow.bounding_box()["y"], abs=60)


def test_a_restart_is_said_and_the_new_address_works(serve, page):
    page.goto((first := serve()).address)
    expect(page.get_by_text("No question is waiting.")).to_be_visible()
    first.kill()
    first.wait()
    expect(page.get_by_role("alert")).to_contain_text("has stopped")

    second = serve("--port", first.origin.rpartition(":")[2])
    assert httpx2.get(f"{second.origin}/view/runs", headers={"X-Guardfs-Key": first.key}).status_code == 401
    page.goto(second.address)

    expect(page.get_by_text("No question is waiting.")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_only_its_own_page_is_answered(serve):
    server = serve()

    def status(**headers):
        return httpx2.get(f"{server.origin}/view/questions", headers=headers).status_code

    key = {"X-Guardfs-Key": server.key}
    assert [status(**key), status(), status(Cookie=f"key={server.key}")] == [200, 401, 401]
    assert [status(**key, Host="rebound.example"), status(**key, Origin="http://127.0.0.1:1")] == [403, 403]
    assert "frame-ancestors 'none'" in httpx2.get(server.origin).headers["content-security-policy"]


@pytest.mark.parametrize(
    "options", [["--network", "open"], ["--allow-host", "localhost"]], ids=["open", "through the relay"]
)
def test_a_sandbox_is_refused_even_with_the_key(serve, run, options):
    server = serve()
    ask = f"curl -s -o /dev/null -w '%{{http_code}}' -H 'X-Guardfs-Key: {server.key}' {server.origin}/view/questions"

    result = run(f"{ask}; {sys.executable} -m guardfs web --no-open", *options)

    assert (result.stdout, result.returncode) == ("403", 1)
    assert guardfs("web", "--port", "99999").stderr.startswith("guardfs: Cannot listen")
