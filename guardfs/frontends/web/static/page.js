// Shows the server's views and sends the person's actions. The server has escaped all text in a view.

const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const problem = document.querySelector("#problem");
const SETTLE_MILLISECONDS = 400; // a question that has just moved under the pointer takes no click
const LIVE_VIEWS = ["questions", "runs", "run", "grants"];
let shown = { route: null, html: null };
let movedAt = 0;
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

// A card that stays is left alone, so that a half-typed reason and the focus stay too.
function showQuestions(content) {
  const wanted = [...content.children];
  for (const old of [...main.children]) {
    if (!old.id || !content.getElementById(old.id)) {
      old.remove();
      movedAt = old.id && main.children.length ? performance.now() : movedAt;
    }
  }
  main.append(...wanted.filter((each) => !each.id || !document.getElementById(each.id)));
}

async function refresh() {
  const wanted = route();
  const questions = await text("/view/questions");
  const count = parsed(questions).querySelectorAll(".question").length;
  Object.assign(document.querySelector("#count"), { textContent: count, hidden: !count });
  document.title = count ? `(${count}) guardfs` : "guardfs";
  if (wanted === shown.route && !LIVE_VIEWS.includes(viewName())) return;
  const html = wanted === "questions" ? questions : await text(`/view/${wanted}`);
  if (wanted !== route() || (wanted === shown.route && html === shown.html)) return;
  if (wanted === "questions" && shown.route === wanted) showQuestions(parsed(html));
  else main.replaceChildren(parsed(html));
  shown = { route: wanted, html };
  for (const link of document.querySelectorAll("nav a")) {
    const names = [link.hash.slice(1), ...(link.dataset.also ?? "").split(" ")];
    link.ariaCurrent = names.includes(viewName()) ? "page" : null;
  }
}

async function follow() {
  news?.abort();
  const own = (news = new AbortController());
  try {
    const reader = (await call("/news", { signal: own.signal })).body.getReader();
    complain("");
    while (!(await reader.read().catch(() => ({ done: true }))).done) {
      await refresh().catch((error) => complain(error.message));
      await new Promise((resolve) => setTimeout(resolve, viewName() === "questions" ? 20 : 500));
    }
    throw new Error(document.body.dataset.offline);
  } catch (error) {
    if (own.signal.aborted) return;
    complain(error.message);
    main.replaceChildren();
    shown = {};
  }
}

function navigate() {
  if (location.hash.startsWith("#key=")) {
    sessionStorage.setItem("key", location.hash.slice("#key=".length));
    history.replaceState(null, "", "/");
    return follow();
  }
  if (!news) return follow();
  complain("");
  return refresh().catch((error) => complain(error.message));
}

async function act(button) {
  const { action, fields } = button.dataset;
  const post = (more = "") => text(`/action/${action}`, { method: "POST", body: fields + more });
  if ("confirm" in button.dataset) {
    const [confirm, output] = [dialog.querySelector("#confirm"), dialog.querySelector("pre")];
    dialog.querySelector("h2").textContent = button.textContent;
    output.textContent = await post("&preview=1");
    confirm.hidden = false;
    confirm.onclick = async () => {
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

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (event.target.id === "cancel") dialog.close();
  if (!button || (button.dataset.action === "approve" && performance.now() - movedAt < SETTLE_MILLISECONDS)) return;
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
