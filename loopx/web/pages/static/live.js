// Keeps the page fresh, and sends its forms without leaving it.

import { followLog } from "./log.js";
import { morph } from "./morph.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 15000;
const byId = (id) => document.getElementById(id);
let latestRequest = 0;
let toastTimer;
let searchTimer;

async function refresh() {
  const request = ++latestRequest;
  let trouble = "";
  try {
    const response = await fetch(location.href, {
      headers: { "X-Shown-Version": byId("page").dataset.version },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if (response.status === 200) {
      morph(byId("page"), fresh.getElementById("page"));
      document.title = fresh.title;
    } else if (!response.ok) {
      const reasons = { 401: "You are signed out. Reload to sign in", 404: "This goal was removed" };
      trouble = reasons[response.status] ?? fresh.querySelector("h1").textContent;
    }
  } catch {
    trouble = "The server cannot be reached";
  }
  const notice = trouble && `Not updating. ${trouble}.`;
  if (byId("offline").textContent !== notice) byId("offline").textContent = notice;
}

async function keepFresh() {
  if (!document.hidden) {
    if (byId("log")) await followLog(byId("log")).catch(() => {}); // `refresh` reports an outage.
    await refresh();
  }
  setTimeout(keepFresh, REFRESH_MS);
}

function toast(text, milliseconds = 4000) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), milliseconds);
}

async function send(form, button) {
  const { confirm: question, done } = button.dataset;
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.action, {
      method: "POST",
      headers: { Accept: "application/json" },
      body: new URLSearchParams(new FormData(form, button)),
    });
    if (response.ok) {
      form.reset();
      toast(done);
    } else {
      toast((await response.json()).error, 10000);
    }
  } catch {
    toast("No answer from the server. Check whether it applied before you send it again.", 10000);
  }
  await refresh();
  form.ariaBusy = null;
  if (!form.isConnected) byId("main").focus({ preventScroll: true });
}

function search(form) {
  const fields = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", fields.length ? `?${new URLSearchParams(fields)}` : "/");
  refresh();
}

async function follow(link) {
  const section = link.closest(".pager")?.closest("section");
  history.pushState(null, "", link.href);
  await showAddress();
  if (section?.getBoundingClientRect().top < 0) section.scrollIntoView();
}

function showAddress() {
  if (byId("search")) byId("search").value = new URLSearchParams(location.search).get("search");
  return refresh();
}

async function copy(code) {
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    toast("Copied");
  } catch {
    toast("Selected. Copy it with the keyboard"); // The clipboard needs HTTPS or localhost.
  }
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-live], [role=search]")) return;
  event.preventDefault();
  if (form.matches("[data-live]")) send(form, event.submitter);
  else search(form);
});

addEventListener("click", (event) => {
  // After the first click of a double click, the next gate may have moved under the pointer.
  if (event.detail > 1 && event.target.matches("[data-live] button")) event.preventDefault();
  if (event.target.matches("[data-copy]")) copy(event.target.previousElementSibling);
  const link = event.target.closest("main a[href]");
  const wantsNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (link?.pathname === location.pathname && !wantsNewTab) {
    event.preventDefault();
    follow(link);
  }
});

addEventListener("input", (event) => {
  if (event.target.id !== "search") return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => search(event.target.form), 200);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && byId("search") && !event.target.matches("input, textarea")) {
    event.preventDefault();
    byId("search").focus();
  }
});

addEventListener("popstate", showAddress);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
keepFresh();
