// Makes a shown element match a freshly rendered one, touching only what differs,
// so that focus, selection, scroll positions and half-written text all stay.

export function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.matches("textarea, #log")) {
    copyAttributes(shown, fresh);
    morphChildren(shown, fresh);
  }
}

function copyAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    const isLocal = name === "open" || name === "aria-busy";
    if (!isLocal && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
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
    if (!isKept(node)) node.remove();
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

// A gate that someone else has answered stays for as long as it holds a draft.
function isKept(node) {
  return [...(node.querySelectorAll?.("textarea") ?? [])].some((field) => field.value.trim());
}
