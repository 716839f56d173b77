// Keeps the page fresh or says that it is not, and sends its forms without leaving it.

import { followLog } from "./log.js";
import { morph } from "./morph.js";
import { steadily, wasSwapped } from "./steady.js";

const REFRESH_MS = 2000;
const LATE_MS = 4000;
const PATIENCE_MS = 20000;
const OUTDATED = 205;
const byId = (id) => document.getElementById(id);
let heardAt = new Date();
let latestRequest = 0;
let toastTimer;
let searchTimer;

// Staying fresh

async function refresh(isOwn = false) {
  const request = ++latestRequest;
  const late = setTimeout(() => request === latestRequest && warn("The server is not answering"), LATE_MS);
  try {
    const response = await fetch(location.href, {
      headers: { "X-Shown-Version": byId("page").dataset.version },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request === latestRequest) show(response.status, fresh, isOwn);
  } catch {
    if (request === latestRequest) warn("The server cannot be reached");
  }
  clearTimeout(late);
}

function show(status, fresh, isOwn) {
  if (status === 401) return location.reload(); // Signed out: the sign-in form takes its place.
  if (status >= 300) return warn(fresh.querySelector("h1")?.textContent ?? `The server answers ${status}`);
  if (status === 200 && byId("problem")) return location.reload();
  steadily(() => {
    if (status === 200) morph(byId("page"), fresh.getElementById("page"));
  }, isOwn);
  if (status === 200) document.title = fresh.title;
  heardAt = new Date();
  warn("");
  byId("outdated").hidden = status !== OUTDATED;
}

function warn(cause) {
  if (byId("problem")) return;
  const text = cause && `Not updating. ${cause}. This is how things stood at ${heardAt.toLocaleTimeString()}.`;
  if (byId("offline").textContent !== text) byId("offline").textContent = text;
}

async function keepFresh() {
  if (!document.hidden) {
    // `refresh` reports an outage.
    const log = byId("log") && followLog(byId("log"), AbortSignal.timeout(PATIENCE_MS)).catch(() => {});
    await Promise.all([log, refresh()]);
  }
  setTimeout(keepFresh, REFRESH_MS);
}

// Acting

function toast(text, isProblem = false) {
  Object.assign(byId("toast"), { textContent: text, className: isProblem ? "toast bad" : "toast" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), isProblem ? 12000 : 4000);
}

async function send(form, button) {
  const { confirm: question, done, progress } = button.dataset;
  const fields = new URLSearchParams(new FormData(form, button));
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  try {
    const headers = { Accept: "application/json" };
    const response = await fetch(form.action, { method: "POST", headers, body: fields });
    if (!response.ok) {
      if (response.status === 409) resetAmounts(form);
      toast((await response.json()).error, true);
    } else if (progress) {
      await showProgress(progress, response);
    } else {
      clearSent(form, fields);
      toast((await response.json()).note || done);
      if (form.dataset.then) return location.assign(form.dataset.then);
    }
  } catch {
    toast("No answer from the server. Check whether it applied before you send it again.", true);
  }
  await refresh(true);
  form.ariaBusy = null;
  if (!form.isConnected) byId("main").focus({ preventScroll: true });
}

function resetAmounts(form) {
  for (const field of form.querySelectorAll("input")) field.value = field.defaultValue;
}

// Whatever was typed while the form was on its way stays.
function clearSent(form, fields) {
  resetAmounts(form);
  for (const field of form.querySelectorAll("textarea")) {
    const sent = fields.get(field.name);
    if (field.value.startsWith(sent)) field.value = field.value.slice(sent.length).trimStart();
  }
}

// The answer is JSON Lines: output as it is printed, and last of all the verdict.
async function showProgress(title, response) {
  const dialog = byId("progress");
  const [heading, verdict, output] = ["h2", "p", "pre"].map((name) => dialog.querySelector(name));
  heading.textContent = title;
  Object.assign(verdict, { textContent: "Merging, and running the checks…", className: "notice busy prose" });
  output.textContent = "";
  dialog.showModal();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => ({ done: true }));
  let end = { verdict: "The connection was lost. The goal's page says whether it landed.", tone: "warn" };
  for (let part = await read(), rest = ""; !part.done; part = await read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const news of lines.map((line) => JSON.parse(line))) {
      if (news.verdict) end = news;
      output.append(news.output);
      output.scrollTop = output.scrollHeight;
    }
  }
  Object.assign(verdict, { textContent: end.verdict, className: `notice ${end.tone} prose` });
  if (!dialog.open) toast(end.verdict, end.tone !== "good");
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

// Getting about

function search(text) {
  const query = new URLSearchParams(location.search);
  query.delete("page");
  if (text) query.set("search", text);
  else query.delete("search");
  history.replaceState(null, "", query.size ? `?${query}` : "/");
  refresh(true);
}

async function follow(link) {
  const section = link.closest(".pager")?.closest("section");
  history.pushState(null, "", link.href);
  await showAddress();
  if (section?.getBoundingClientRect().top < 0) section.scrollIntoView();
}

function showAddress() {
  byId("search").value = new URLSearchParams(location.search).get("search");
  return refresh(true);
}

function step(direction) {
  const stops = [...document.querySelectorAll("[data-stop]")].filter((stop) => stop.checkVisibility());
  const here = stops.findLastIndex((stop) => stop.contains(document.activeElement));
  stops[Math.max(here + direction, 0)]?.focus();
}

addEventListener("submit", (event) => {
  if (event.target.matches("[data-live]")) send(event.target, event.submitter);
  else if (event.target.matches("[role=search]") && byId("goals")) search(byId("search").value);
  else return;
  event.preventDefault();
});

addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("[data-live] button")) {
    // The first click of a double click may have changed what the button does.
    if (event.detail > 1) event.preventDefault();
    if (wasSwapped(event)) {
      event.preventDefault();
      toast("This button changed under the pointer, so nothing was sent. Read it, and click again.", true);
    }
  }
  if (target.matches("[data-copy]")) copy(target.previousElementSibling);
  if (target.matches("[data-discard]")) target.closest(".settled").remove();
  const link = target.closest("main a[href]");
  const wantsNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (link?.pathname === location.pathname && !link.hash && !wantsNewTab && !byId("document")) {
    event.preventDefault();
    follow(link);
  }
});

addEventListener("input", (event) => {
  if (event.target.id !== "search" || !byId("goals")) return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => search(event.target.value), 200);
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) {
    if (key === "Enter" && target.matches("textarea")) target.form.querySelector("[data-default]")?.click();
  } else if (target.matches("input, textarea")) {
    if (key === "Escape") (target.closest("[data-stop]") ?? byId("main")).focus({ preventScroll: true });
  } else if (key === "/" && byId("search")) {
    event.preventDefault();
    byId("search").focus();
  } else if (key === "j" || key === "k") {
    step(key === "j" ? 1 : -1);
  }
});

addEventListener("popstate", () => byId("search") && showAddress());
if (byId("page").dataset.version !== undefined) {
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  keepFresh();
}
