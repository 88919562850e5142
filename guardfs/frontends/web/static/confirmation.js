// Shows what an action would do. Its confirmation names that preview, and the server does nothing else.

import { errorLine } from "./errors.js";
import { parsed, post } from "./server.js";
import { ticksOf } from "./ticks.js";

const dialog = document.querySelector("dialog");
const body = document.querySelector("#dialog-body");
let latest = 0;

function showNotice(line) {
  const notice = dialog.querySelector("template").content.cloneNode(true);
  notice.querySelector("p").replaceWith(line);
  body.replaceChildren(notice);
}

// `onDone` is called once something may have changed.
export function askToConfirm(button, onDone) {
  const sheet = button.closest(".sheet");
  const fields = button.dataset.fields ?? ticksOf(sheet);

  async function send(shown) {
    const own = ++latest;
    showNotice(Object.assign(document.createElement("p"), { textContent: document.body.dataset.working }));
    const reply = await post(`/confirm/${button.dataset.confirm}`, fields, shown && `shown=${shown}`).catch(errorOf);
    // The page is renewed only after a real attempt, so that a new preview keeps its ticks.
    const content = reply.error ? null : parsed(reply);
    const confirm = content?.querySelector("[data-shown]");
    if (shown && !confirm) onDone();
    if (own !== latest) return;
    if (content) body.replaceChildren(content);
    else showNotice(errorLine(reply.error));
    if (shown && !dialog.open) dialog.showModal();
    body.querySelector("[data-close]").focus();
    confirm?.addEventListener("click", (event) => event.detail > 1 || send(confirm.dataset.shown));
  }

  dialog.querySelector("h2").textContent = button.textContent;
  send();
  if (!dialog.open) dialog.showModal();
}

const errorOf = (error) => ({ error: error.message });

dialog.addEventListener("click", (event) => event.target.matches("[data-close]") && event.detail < 2 && dialog.close());
