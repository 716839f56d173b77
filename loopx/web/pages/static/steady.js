// Keeps an update from changing what a click would do.
//
// The control under the pointer keeps its place on the screen. A card that is gone keeps its room
// while the pointer is among the cards. A button that has moved all the same ignores clicks briefly.

const CONTROLS = "a[href], button, summary, input, textarea";
const BUTTONS = "[data-live] button";
const SETTLED_MS = 5000;
const MOVED_MS = 600;
const NUDGE_PX = 4;
const settledAt = new WeakMap();
let pointer = null;
let swappedAt = null;

// Runs `update`, which changes the page. `isOwn` means that the person's own action asked for it.
export function steadily(update, isOwn) {
  const anchors = [underPointer(CONTROLS), underPointer("[data-steady] > *")].filter(Boolean)
    .map((element) => ({ element, top: element.getBoundingClientRect().top }));
  const meaning = meaningOf(underPointer(BUTTONS));
  const places = new Map([...document.querySelectorAll(BUTTONS)].map((b) => [b, placeOf(b)]));
  update();
  removeSettled();
  document.getElementById("main").style.paddingBlock = "";
  const anchor = anchors.find(({ element }) => element.checkVisibility());
  if (anchor) keepAt(anchor.element, anchor.top);
  if (isOwn) return;
  if (meaningOf(underPointer(BUTTONS)) !== meaning) swappedAt = pointer;
  for (const button of document.querySelectorAll(BUTTONS)) {
    if (places.get(button) === placeOf(button)) continue;
    button.toggleAttribute("data-moved", true);
    setTimeout(() => button.removeAttribute("data-moved"), MOVED_MS);
  }
}

// Whether this click's button came under a pointer that has not moved since. It says so once.
export function wasSwapped(click) {
  const swapped = swappedAt && click.detail > 0;
  swappedAt = null;
  return swapped;
}

export function hasDraft(node) {
  return [...(node.querySelectorAll?.("textarea") ?? [])].some((field) => field.value.trim());
}

// Turns a card that the server has dropped into a note, of the same size, of what became of it.
export async function settle(card) {
  const outcome = Object.assign(document.createElement("p"), { className: "outcome" });
  const hadFocus = card.contains(document.activeElement);
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  card.removeAttribute("id");
  card.classList.add("settled");
  card.role = "status";
  card.querySelector(".controls").append(outcome);
  if (hadFocus && !hasDraft(card)) card.focus({ preventScroll: true });
  settledAt.set(card, Date.now());
  outcome.textContent = "No longer open";
  const response = await fetch(card.dataset.outcome).catch(() => null);
  if (response?.ok) outcome.textContent = await response.text();
}

function removeSettled() {
  for (const card of document.querySelectorAll(".settled")) {
    const isInUse = hasDraft(card) || underPointer("[data-steady]");
    if (isInUse || Date.now() - settledAt.get(card) < SETTLED_MS) continue;
    if (card.contains(document.activeElement)) card.nextElementSibling?.focus({ preventScroll: true });
    card.remove();
  }
}

// Scrolls the control back to its place. At either end of the page, padding makes the room.
function keepAt(control, top) {
  const drift = () => control.getBoundingClientRect().top - top;
  const main = document.getElementById("main");
  scrollBy(0, drift());
  if (Math.abs(drift()) < 1) return;
  if (drift() < 0) main.style.paddingTop = `${-drift()}px`;
  else main.style.paddingBottom = `${innerHeight + drift()}px`;
  scrollBy(0, drift());
}

function underPointer(selector) {
  return pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(selector);
}

function meaningOf(button) {
  const hidden = [...(button?.form.querySelectorAll("[type=hidden]") ?? [])];
  return button ? [button.form.action, button.value, ...hidden.map(({ value }) => value)].join() : "";
}

function placeOf(button) {
  const { x, y } = button.getBoundingClientRect();
  return `${Math.round(x)} ${Math.round(y)} ${meaningOf(button)}`;
}

addEventListener("pointermove", ({ x, y, pointerType }) => {
  pointer = pointerType === "touch" ? null : { x, y };
  if (swappedAt && Math.hypot(x - swappedAt.x, y - swappedAt.y) > NUDGE_PX) swappedAt = null;
});
document.documentElement.addEventListener("pointerleave", () => (pointer = swappedAt = null));
