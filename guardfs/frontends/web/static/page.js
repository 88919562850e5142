// Shows the server's views, keeps them current, and sends the person's actions.

import { alertTo } from "./alerts.js";
import { showCards, suspendCards } from "./cards.js";
import { askToConfirm } from "./confirmation.js";
import { complainAt, errorLine } from "./errors.js";
import { followNews } from "./news.js";
import { call, parsed, post, text } from "./server.js";
import { inheritTicks, showTallies } from "./ticks.js";

const main = document.querySelector("main");
const problem = document.querySelector("#problem");
const newer = document.querySelector("#newer");
const VIEW_MILLISECONDS = 20_000; // for the list of questions, which waits for each guard that is slow to answer
let shown = {};
let isOffline = false;
let isTouched = false; // the person has begun to work through the list, so it is not replaced under them
let pressedTooEarly = false;
let news = null;

const route = () => location.hash.slice(1) || "questions";
const viewName = (of = route()) => of.split("?")[0];
const routeFields = () => route().split("?")[1] ?? "";

// Runs one load at a time, so that an older reply never replaces a newer one.
function oneAtATime(load, pause) {
  let isRunning = false;
  let isNeeded = false;
  return async () => {
    isNeeded = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isNeeded) {
        isNeeded = false;
        await load();
        // A background tab's timers can be a minute late.
        if (isNeeded && !document.hidden) await new Promise((resolve) => setTimeout(resolve, pause));
      }
    } finally {
      isRunning = false;
    }
  };
}

function showCount(count) {
  Object.assign(document.querySelector("#count"), { textContent: count, hidden: !count });
  document.title = count ? `(${count}) guardfs` : "guardfs";
}

// Takes back all that the page says about the present, until the server is heard again.
function goOffline(cause) {
  isOffline = true;
  Object.assign(problem, { textContent: cause || document.body.dataset.offline, hidden: false });
  showCount("?");
  suspendCards();
  main.querySelector(".empty")?.remove();
  shown.html = null;
}

const refreshQuestions = oneAtATime(async () => {
  const signal = AbortSignal.timeout(VIEW_MILLISECONDS);
  const html = await text("/view/questions", { signal }).catch((error) => goOffline(error.message));
  if (html === undefined) return;
  isOffline = false;
  problem.hidden = true;
  const list = parsed(html);
  const cards = [...list.querySelectorAll(".question")];
  showCount(cards.length || (list.querySelector("[data-silent]") ? "?" : 0));
  alertTo(cards);
  if (route() !== "questions" || (shown.route === "questions" && html === shown.html)) return;
  if (shown.route !== "questions") main.replaceChildren();
  main.ariaBusy = null;
  showCards(list);
  shown = { route: "questions", html };
}, 20);

// A review is slow to make and holds the person's ticks. So where its run has gone on, a button offers the new one.
async function isCurrent(wanted) {
  if (wanted !== shown.route || shown.failed) return false;
  const progress = main.querySelector("[data-progress]")?.dataset.progress;
  if (!progress) return viewName() === "changes";
  const isSame = progress === (await text(`/progress?${routeFields()}`));
  if (viewName() !== "run" || wanted !== route()) return isSame && shown.html;
  if (isSame) return true;
  const waits = isTouched || scrollY > 0 || Boolean(main.querySelector("[data-running]"));
  newer.hidden = !waits;
  return waits;
}

// The search field stays, with its focus and with what is being typed.
function show(view, isSameView) {
  const [search, fresh] = [main, view].map((each) => each.querySelector("[type=search]"));
  if (!isSameView || !search || !fresh || search !== document.activeElement) return main.replaceChildren(view);
  const filters = search.parentElement;
  filters.dataset.progress = fresh.parentElement.dataset.progress;
  filters.firstElementChild.replaceWith(fresh.parentElement.firstElementChild);
  fresh.parentElement.remove();
  while (filters.nextSibling) filters.nextSibling.remove();
  main.append(view);
}

const refreshView = oneAtATime(async () => {
  const wanted = route();
  if (wanted === "questions" || (await isCurrent(wanted).catch(() => true))) return;
  let failure = null;
  const html = await text(`/view/${wanted}`).catch((error) => (failure = error.message));
  if (wanted !== route()) return;
  main.ariaBusy = null;
  if (wanted === shown.route && (html === shown.html || failure === document.body.dataset.offline)) return;
  if (failure) main.replaceChildren(errorLine(failure));
  else show(parsed(html), viewName(shown.route ?? "") === viewName());
  shown = { route: wanted, html, failed: Boolean(failure) };
  isTouched = false;
  newer.hidden = true;
  showTallies();
}, 50);

function refresh() {
  refreshQuestions();
  if (!document.hidden || !shown.route) refreshView();
}

function reload() {
  shown = {};
  main.ariaBusy = "true";
  refreshView();
}

// A guard that is suspended sends no event, nor does a hook or a terminal's `revoke`. So each heartbeat refreshes.
function hear({ isLost, cause }) {
  if (isLost) goOffline(cause);
  else refresh();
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
  for (const link of document.querySelectorAll("nav a")) {
    const names = [link.hash.slice(1), ...(link.dataset.also ?? "").split(" ")];
    link.ariaCurrent = names.includes(viewName()) ? "page" : null;
  }
  main.ariaBusy = route() === shown.route ? null : "true";
  newer.hidden = true;
  scrollTo(0, 0);
  refreshQuestions();
  refreshView();
}

async function act(button) {
  const { action, fields } = button.dataset;
  const reason = action === "deny" && button.parentElement.querySelector("input").value.trim();
  const folder = action === "approve" && button.parentElement.querySelector("select")?.value;
  try {
    await post(`/action/${action}`, fields, folder, reason && new URLSearchParams({ reason }).toString());
  } catch (error) {
    return complainAt(button, error.message);
  }
  return action === "language" ? location.reload() : refresh();
}

async function loadAt(place, view, insert) {
  place.ariaBusy = "true";
  try {
    const loaded = parsed(await text(`/view/${view}`));
    inheritTicks(place, loaded);
    insert(loaded);
    showTallies();
  } finally {
    place.ariaBusy = null;
  }
}

const isSettling = (event) => Boolean(event.target.closest("[aria-disabled=true]"));

document.addEventListener("pointerdown", (event) => (pressedTooEarly = isSettling(event)));

document.addEventListener("click", (event) => {
  isTouched ||= main.contains(event.target);
  const button = event.target.closest("button");
  // `detail` counts the clicks in a row. It is 0 for a key, which goes to the focused card wherever that has moved.
  if (!button || event.detail > 1 || (event.detail && (pressedTooEarly || isSettling(event)))) return;
  const { action, confirm, more, jump } = button.dataset;
  if (action) act(button);
  else if (confirm) askToConfirm(button, reload);
  else if (jump) document.getElementById(jump)?.scrollIntoView({ behavior: "smooth" });
  else if (button === newer) reload();
  else if (more && !button.ariaBusy) {
    loadAt(button, more, (loaded) => button.replaceWith(loaded)).catch((error) => complainAt(button, error.message));
  }
});

// While Chinese is being typed, Enter only picks a word.
main.addEventListener("keydown", ({ key, target, isComposing, repeat }) => {
  if (key !== "Enter" || isComposing || repeat || target.name !== "reason" || !target.value.trim()) return;
  act(target.parentElement.querySelector("[data-action=deny]"));
});

// A filter is a field of the address. An option's value is encoded already, since a path can hold any bytes.
main.addEventListener("input", ({ target }) => {
  if (!target.closest(".filters")) return;
  const others = routeFields().split("&").filter((field) => field && !field.startsWith(`${target.name}=`));
  const value = target.tagName === "SELECT" ? target.value : encodeURIComponent(target.value);
  history.replaceState(null, "", `#${viewName()}?${[...others, `${target.name}=${value}`].join("&")}`);
  refreshView();
});

main.addEventListener(
  "toggle",
  ({ target }) => {
    const [{ load }, content] = [target.dataset, target.querySelector(".content")];
    if (!load || !target.open) return;
    delete target.dataset.load;
    loadAt(target, load, (loaded) => content.replaceChildren(loaded)).catch((error) => {
      content.replaceChildren(errorLine(error.message));
      target.dataset.load = load;
    });
  },
  true,
);

document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", navigate);
navigate();
