// Keeps the list of questions up to date, such that a click answers only the question that it was aimed at.
// While the pointer is over the list, a closed card keeps its place and new cards go to the end.
// A card that is new, has changed or has moved takes no click for a moment.

const main = document.querySelector("main");
const SETTLE_MILLISECONDS = 1000;
const LINGER_MILLISECONDS = 3000; // how long closed cards stay under the pointer when no open one is left
const settleTimers = new WeakMap();
let emptyNotice = null;
let lingerTimer = null;
let pointerY = null;

const cards = (selector = "") => [...main.querySelectorAll(`.question${selector}`)];
const buttonsTop = (card) => card.querySelector(".buttons").getBoundingClientRect().top;

function settle(card) {
  const disable = (value) => card.querySelectorAll("button").forEach((button) => (button.ariaDisabled = value));
  disable("true");
  clearTimeout(settleTimers.get(card));
  settleTimers.set(card, setTimeout(disable, SETTLE_MILLISECONDS, null));
}

// Makes a change to the list. If a card grows, the page scrolls so that the buttons at the pointer stay there.
function rearrange(change) {
  const tops = new Map(cards().map((card) => [card, buttonsTop(card)]));
  const anchor = pointerY !== null && cards().find((card) => card.getBoundingClientRect().bottom >= pointerY);
  change();
  const shift = anchor?.isConnected ? buttonsTop(anchor) - tops.get(anchor) : 0;
  if (shift) {
    document.body.style.minHeight = `${scrollY + shift + innerHeight}px`;
    scrollBy(0, shift);
  }
  for (const card of cards()) {
    if (!tops.has(card) || Math.abs(buttonsTop(card) - tops.get(card)) > 1) settle(card);
  }
}

function removeClosed() {
  const closed = cards(".closed");
  if (!closed.length) return;
  rearrange(() => {
    document.body.style.minHeight = "";
    for (const card of closed) card.remove();
    if (emptyNotice) main.append(emptyNotice);
  });
}

// Only the facts are replaced, so that a half-typed reason and the focus stay.
function update(card, fresh) {
  const [facts, freshFacts] = [card, fresh].map((each) => each.querySelector(".facts"));
  const hasChanged = !facts.isEqualNode(freshFacts);
  if (hasChanged) facts.replaceWith(freshFacts);
  if (hasChanged || card.inert) settle(card);
  card.className = fresh.className;
  card.inert = false;
}

// `list` is the server's view of the questions.
export function showCards(list) {
  const silent = [...list.querySelectorAll("[data-silent]")].map((warning) => warning.dataset.silent);
  emptyNotice = list.querySelector(".empty");
  emptyNotice?.remove();
  rearrange(() => {
    for (const notice of main.querySelectorAll(":scope > :not(.question)")) notice.remove();
    for (const card of cards()) {
      const fresh = list.getElementById(card.id);
      fresh?.remove();
      if (fresh) update(card, fresh);
      else card.inert = true;
      // A question of a suspended guard is still waiting, though it cannot be answered now.
      if (!fresh && !silent.includes(card.dataset.session)) card.classList.add("closed");
    }
    main.append(list);
    if (emptyNotice && !cards().length) main.append(emptyNotice);
  });
  clearTimeout(lingerTimer);
  if (pointerY === null) removeClosed();
  else if (!cards(":not(.closed)").length) lingerTimer = setTimeout(removeClosed, LINGER_MILLISECONDS);
}

// Disables all cards until the next `showCards`.
export function suspendCards() {
  emptyNotice = null;
  for (const card of cards()) card.inert = true;
}

for (const name of ["pointerenter", "pointermove"]) main.addEventListener(name, (event) => (pointerY = event.clientY));
main.addEventListener("pointerleave", (event) => {
  pointerY = null;
  // A finger leaves after each tap, and may be about to tap again.
  if (event.pointerType !== "touch") removeClosed();
});
