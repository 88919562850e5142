// The ticks of a list of changes. A folder's tick stands for each of its files that has not been loaded.

const boxes = (root) => [...root.querySelectorAll(".row > input")];
const folderOf = (box) => box.parentElement.parentElement.closest(".row")?.querySelector(":scope > input");
const filesOf = (box) => boxes(box.parentElement).slice(1);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function tickedCount(box) {
  const files = filesOf(box);
  const unloaded = box.checked ? box.dataset.count - files.length : 0;
  return unloaded + files.filter((file) => file.checked).length;
}

function tally(sheet) {
  const all = sheet.querySelector(".all");
  if (!all) return;
  const rows = boxes(sheet).filter((box) => !folderOf(box));
  const counts = rows.map(tickedCount);
  rows.forEach((box, index) => (box.indeterminate = counts[index] > 0 && counts[index] < box.dataset.count));
  const [ticked, total] = [sum(counts), sum(rows.map((box) => Number(box.dataset.count)))];
  all.checked = ticked > 0 && rows.every((box, index) => "protected" in box.dataset || counts[index] == box.dataset.count);
  all.indeterminate = ticked > 0 && !all.checked;
  const line = sheet.querySelector(".tally");
  line.textContent = line.dataset.template.replace("%1", ticked).replace("%2", total);
}

export function showTallies() {
  document.querySelectorAll(".sheet").forEach(tally);
}

// Files that are about to be shown beneath a folder take over its tick.
export function inheritTicks(place, loaded) {
  const folder = place.closest(".row")?.querySelector(":scope > input");
  if (folder) for (const box of boxes(loaded)) box.checked = folder.checked;
}

export function ticksOf(sheet) {
  const keys = (checked) => boxes(sheet).filter((box) => box.checked === checked).map((box) => box.value).join(" ");
  return new URLSearchParams({ sheet: sheet.dataset.sheet, ticked: keys(true), unticked: keys(false) }).toString();
}

document.addEventListener("change", ({ target }) => {
  const sheet = target.closest(".sheet");
  if (!sheet) return;
  for (const box of target.matches(".all") ? boxes(sheet) : filesOf(target)) {
    // A protected file is ticked only by its own box.
    if (!target.checked || !("protected" in box.dataset)) box.checked = target.checked;
  }
  tally(sheet);
});
