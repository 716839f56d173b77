// Follows a goal's output. It stays at the end unless the reader has scrolled up.

const MOST_NODES = 1000;
let cursor = 0;
let lastTitle = "";

export async function followLog(log) {
  const response = await fetch(`${log.dataset.source}?after=${cursor}`);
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
  if (atEnd) {
    while (log.childNodes.length > MOST_NODES) log.firstChild.remove();
    log.scrollTop = log.scrollHeight;
  }
}
