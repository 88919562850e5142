// Shows the server's views and sends the person's actions. The server has escaped all text in a view.

import { showCards, suspendCards } from "./cards.js";
import { followNews } from "./news.js";

const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const problem = document.querySelector("#problem");
const LIVE_VIEWS = ["questions", "runs", "run", "grants"];
const VIEW_MILLISECONDS = 20_000; // for the list of questions, which waits for each guard that is slow to answer
let shown = { route: null, html: null };
let isOffline = false;
let isRefreshing = false;
let needsRefresh = false;
let pressedTooEarly = false;
let news = null;

const route = () => location.hash.slice(1) || "questions";
const viewName = () => route().split("?")[0];

function complain(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

async function call(path, options = {}) {
  const headers = { "X-Guardfs-Key": sessionStorage.getItem("key") ?? "" };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(document.body.dataset.offline);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const text = async (path, options) => (await call(path, options)).text();

function parsed(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function showCount(count) {
  Object.assign(document.querySelector("#count"), { textContent: count, hidden: !count });
  document.title = count ? `(${count}) guardfs` : "guardfs";
}

// Takes back all that the page says about the present, until the server is heard again.
function goOffline(cause) {
  isOffline = true;
  complain(cause || document.body.dataset.offline);
  showCount("?");
  suspendCards();
  main.querySelector(".empty")?.remove();
  shown.html = null;
}

async function load() {
  const wanted = route();
  const signal = AbortSignal.timeout(VIEW_MILLISECONDS);
  const questions = await text("/view/questions", { signal }).catch((error) => goOffline(error.message));
  if (questions === undefined) return;
  if (isOffline) complain("");
  isOffline = false;
  const list = parsed(questions);
  showCount(list.querySelectorAll(".question").length || (list.querySelector("[data-silent]") ? "?" : 0));
  if (wanted === shown.route && shown.html && !LIVE_VIEWS.includes(viewName())) return;
  const html = wanted === "questions" ? questions : await text(`/view/${wanted}`);
  if (wanted !== route() || (wanted === shown.route && html === shown.html)) return;
  if (wanted !== "questions") main.replaceChildren(parsed(html));
  else if (wanted !== shown.route) main.replaceChildren();
  if (wanted === "questions") showCards(list);
  shown = { route: wanted, html };
  for (const link of document.querySelectorAll("nav a")) {
    const names = [link.hash.slice(1), ...(link.dataset.also ?? "").split(" ")];
    link.ariaCurrent = names.includes(viewName()) ? "page" : null;
  }
}

// Loads one at a time, so that an older reply never replaces a newer one.
async function refresh() {
  needsRefresh = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (needsRefresh) {
    needsRefresh = false;
    await load().catch((error) => complain(error.message));
    const pause = viewName() === "questions" ? 20 : 500;
    if (needsRefresh) await new Promise((resolve) => setTimeout(resolve, pause));
  }
  isRefreshing = false;
}

function hear({ isLost, cause, isNews }) {
  if (isLost) goOffline(cause);
  // A guard that is suspended sends no event, so the questions are read again at each heartbeat.
  else if (isNews || isOffline || viewName() === "questions") refresh();
}

function navigate() {
  const hasNewKey = location.hash.startsWith("#key=");
  if (hasNewKey) {
    sessionStorage.setItem("key", location.hash.slice("#key=".length));
    history.replaceState(null, "", "/");
  }
  if (hasNewKey || !news) {
    news?.abort();
    news = new AbortController();
    followNews(sessionStorage.getItem("key"), (signal) => call("/news", { signal }), hear, news.signal);
  }
  if (!isOffline) complain("");
  refresh();
}

async function act(button) {
  const { action, fields } = button.dataset;
  const post = (more = "") => text(`/action/${action}`, { method: "POST", body: fields + more });
  if ("confirm" in button.dataset) {
    const [confirm, output] = [dialog.querySelector("#confirm"), dialog.querySelector("pre")];
    dialog.querySelector("h2").textContent = button.textContent;
    output.textContent = await post("&preview=1");
    confirm.hidden = false;
    confirm.onclick = async (event) => {
      if (event.detail > 1) return;
      confirm.hidden = true;
      output.textContent = await post().catch((error) => error.message);
      shown = {};
      await refresh();
    };
    return dialog.showModal();
  }
  const reason = action === "deny" ? button.parentElement.querySelector("input").value : "";
  await post(reason && `&${new URLSearchParams({ reason })}`);
  return action === "language" ? location.reload() : refresh();
}

const isSettling = (event) => Boolean(event.target.closest("[aria-disabled=true]"));

document.addEventListener("pointerdown", (event) => (pressedTooEarly = isSettling(event)));

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (event.target.id === "cancel") dialog.close();
  // `detail` counts the clicks in a row. It is 0 for a key, which goes to the focused card wherever that has moved.
  if (!button || event.detail > 1 || (event.detail && (pressedTooEarly || isSettling(event)))) return;
  complain("");
  act(button).catch((error) => complain(error.message));
});

main.addEventListener("change", ({ target }) => {
  if (target.tagName !== "SELECT") return;
  const others = route().split("?")[1].split("&").filter((field) => !field.startsWith(`${target.name}=`));
  location.hash = `changes?${[...others, `${target.name}=${target.value}`].join("&")}`;
});

main.addEventListener(
  "toggle",
  async ({ target }) => {
    const { load } = target.dataset;
    if (!load || !target.open) return;
    delete target.dataset.load;
    await text(`/view/${load}`).then(
      (html) => target.querySelector(".content").replaceChildren(parsed(html)),
      (error) => complain(error.message),
    );
  },
  true,
);

addEventListener("hashchange", navigate);
navigate();
