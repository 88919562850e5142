"""`guardfs web` in a real Chromium."""

import shutil
import signal
import subprocess
import sys

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.harness import GUARDFS, PATIENCE, answer, guardfs, pending
from tests.e2e.lived_in import write

HOSTILE = "<img src=x onerror=alert(1)>"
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


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
        page = browser.new_context(viewport={"width": 1000, "height": 900}).new_page()
        faults = []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        yield page
        assert faults == []


def card(page, text):
    return page.locator(".question", has=page.locator("h2", has_text=text))


def point_at(page, button):
    """Moves the pointer onto a button once it takes clicks, and returns the place."""
    expect(button).to_be_enabled()
    box = button.bounding_box()
    page.mouse.move(*(place := (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)))
    return place


def test_questions_arrive_live_and_are_answered(serve, page, start, home):
    page.goto(serve().address)
    expect(page.get_by_text("No question is waiting.")).to_be_visible()
    assert "key" not in page.url
    page.wait_for_function("() => document.images[0].naturalWidth")

    running = start(f"echo a > ~/'{HOSTILE}'; echo b > ~/b; echo c > ~/c", prompt="auto")
    expect(page.get_by_role("heading")).to_contain_text(HOSTILE)
    assert page.locator("main img").count() == 0
    page.get_by_role("button", name="allow once").press("Enter")
    expect(page.get_by_role("heading")).to_contain_text(f"{home}/b")
    page.get_by_role("textbox").fill("not there")
    page.get_by_role("button", name="deny").click()
    card(page, f"{home}/c").get_by_text("more answers").click()
    card(page, f"{home}/c").get_by_role("button", name="always allow").click()

    running.process.wait(PATIENCE)
    assert "not there" in running.finish().stderr
    assert [(home / name).exists() for name in (HOSTILE, "b", "c")] == [True, False, True]
    page.get_by_role("link", name="Grants").click()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("No grant stands.")).to_be_visible()
    page.get_by_role("button", name="中文").click()
    expect(page.get_by_role("link", name="授权")).to_be_visible()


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
    page.get_by_role("link", name="See the changes").click()
    expect(page.locator(".file .diff div")).to_have_text(wanted)
    since = ("--from", page.locator("select[name=old]").input_value())
    assert "a.sql | +1 -1" in guardfs("diff", "--stat", *since, cwd=workspace).stdout
    for options in ((), since):
        assert "\n".join(wanted) in guardfs("diff", *options, cwd=workspace).stdout


def test_a_runs_changes_are_shown_and_taken_back_after_a_confirmation(serve, page, run, home, workspace):
    write(workspace, {"a.txt": "old\n", HOSTILE: "kept\n"})
    run(f"echo new > a.txt; rm '{HOSTILE}'; seq 9000 > long; printf x > $'\\xff'; echo b > ~/b", answer="approve")
    page.goto(serve().address)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="echo new").click()
    page.get_by_role("button", name="Undo what was approved").click()
    page.get_by_role("button", name="Take it back").click()
    expect(page.get_by_role("button", name="Take it back")).to_be_hidden()
    page.get_by_role("button", name="Close").click()

    page.get_by_role("link", name="See the changes").click()
    expect(page.locator(".diff .deleted")).to_have_text(["-kept", "-old"])
    assert page.locator(".diff div").count() < 20
    page.get_by_text("long", exact=True).click()
    expect(page.get_by_text("the change goes on")).to_be_visible()
    page.get_by_role("button", name="Rewind to").click()
    expect(page.locator("dialog pre")).to_contain_text(HOSTILE)
    assert (workspace / "a.txt").read_text() == "new\n"
    page.get_by_role("button", name="Take it back").click()

    expect(page.locator("dialog pre")).to_contain_text("Done.")
    assert {each.name: each.read_text() for each in workspace.iterdir()} == {"a.txt": "old\n", HOSTILE: "kept\n"}
    assert not (home / "b").exists()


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
