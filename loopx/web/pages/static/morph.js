// Makes a shown element match a freshly rendered one, touching only what differs,
// so that focus, selection, scroll positions and half-written text all stay.

import { hasDraft, settle } from "./steady.js";

export function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.matches("textarea, #log") && !isBeingEdited(shown)) {
    copyAttributes(shown, fresh);
    if (shown.matches("[data-steady]")) morphCards(shown, fresh);
    else morphChildren(shown, fresh);
  }
}

// Such a form keeps the limits that it was drawn with, so the server can refuse an outdated one.
function isBeingEdited(element) {
  return element.matches("form[data-live]")
    && [...element.querySelectorAll("input")].some((field) => field.value !== field.defaultValue);
}

function copyAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    const isLocal = ["open", "aria-busy", "data-moved"].includes(name);
    if (!isLocal && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

// Cards keep their places: new ones go last, and one that is gone stays to say what became of it.
function morphCards(shown, fresh) {
  const cards = new Map([...shown.children].filter(({ id }) => id).map((card) => [card.id, card]));
  for (const card of [...fresh.children]) {
    if (cards.has(card.id)) morph(cards.get(card.id), card);
    else shown.append(card);
    cards.delete(card.id);
  }
  cards.forEach((card) => settle(card));
}

function morphChildren(shown, fresh) {
  const unmatched = new Map();
  for (const node of shown.childNodes) {
    if (!unmatched.has(key(node))) unmatched.set(key(node), []);
    unmatched.get(key(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unmatched.get(key(node))?.shift();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const node of [...unmatched.values()].flat()) {
    if (!hasDraft(node)) node.remove();
  }
  arrange(shown, wanted);
}

// Moving an element would take its focus and its scroll positions, so the others move around it.
function arrange(parent, wanted) {
  const all = new Set(wanted);
  let next = parent.firstChild;
  for (const node of wanted) {
    while (next && !all.has(next)) next = next.nextSibling;
    const staysPut = node.parentNode === parent && node.nodeType === Node.ELEMENT_NODE
      && (node === nextElement(next) || node.contains(document.activeElement));
    if (node === next || staysPut) next = node.nextSibling;
    else parent.insertBefore(node, next);
    all.delete(node);
  }
}

function nextElement(node) {
  return node?.nodeType === Node.ELEMENT_NODE ? node : node?.nextElementSibling;
}

function key(node) {
  return node.id || node.nodeName;
}
