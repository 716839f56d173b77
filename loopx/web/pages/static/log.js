// Follows a goal's output. It stays at the end unless the reader has scrolled up.

const MOST_CHARS = 4_000_000; // More than the ledger keeps by default.
let cursor = 0;
let lastTitle = "";

export async function followLog(log, signal) {
  const response = await fetch(`${log.dataset.source}?after=${cursor}`, { signal });
  if (!response.ok) return;
  const news = await response.json();
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  cursor = news.cursor;
  for (const { title, text } of news.chunks) {
    if (title !== lastTitle) {
      log.append(Object.assign(document.createElement("b"), { textContent: title }));
    }
    lastTitle = title;
    log.append(text);
  }
  if (!atEnd || !news.chunks.length) return;
  for (let excess = log.textContent.length - MOST_CHARS; excess > 0; log.firstChild.remove()) {
    excess -= log.firstChild.textContent.length;
  }
  log.scrollTop = log.scrollHeight;
}
