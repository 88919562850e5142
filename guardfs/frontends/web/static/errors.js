// Shows an error where the person is looking.

export function errorLine(message) {
  return Object.assign(document.createElement("p"), { className: "error", role: "alert", textContent: message });
}

// A note beside a button. It lies over the page, so that it moves no card.
export function complainAt(button, message) {
  const note = errorLine(message);
  note.classList.add("bubble");
  document.body.append(note);
  const { left, top, bottom } = button.getBoundingClientRect();
  const fitsBelow = bottom + note.offsetHeight + 12 < innerHeight;
  const room = document.documentElement.clientWidth - note.offsetWidth - 8;
  note.style.left = `${Math.max(8, Math.min(left, room))}px`;
  note.style.top = `${scrollY + (fitsBelow ? bottom + 6 : top - note.offsetHeight - 6)}px`;
}

function dismiss() {
  for (const note of document.querySelectorAll(".bubble")) note.remove();
}

for (const name of ["pointerdown", "keydown", "hashchange"]) addEventListener(name, dismiss);
