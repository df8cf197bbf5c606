// Whatever a server says reaches the page only as text nodes.
"use strict";

const refreshMs = 1000;
const shownTransitions = 16;
const byId = (id) => document.getElementById(id);

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text; // so that a selection survives a refresh
}

function span(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  if (s < 120) return `${s} s`;
  if (s < 7200) return `${Math.round(s / 60)} min`;
  return s < 172800 ? `${Math.round(s / 3600)} h` : `${Math.round(s / 86400)} days`;
}

// fill updates rows in place, so that focus and clicks survive too.
function fill(body, rows, stateColumn) {
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, i) => {
    const row = body.rows[i] ?? body.insertRow();
    cells.forEach((text, j) => {
      const label = (row.cells[j] ?? row.insertCell()).firstChild ?? row.cells[j].appendChild(document.createElement("span"));
      setText(label, String(text ?? ""));
      if (j === stateColumn) label.className = `state ${text}`;
    });
  });
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response;
}

function nextAttempt(status) {
  const at = status.next_attempt ?? status.throttled_until ?? status.breaker_open_until;
  return at ? `in ${span(new Date(at) - Date.now())}` : "";
}

function showServers(statuses, selected) {
  fill(byId("servers"), statuses.map((s) => [
    s.server, s.state, span(Date.now() - new Date(s.since)), [s.transport, s.protocol].filter(Boolean).join(", "), s.tools,
    s.cause ?? (s.breaker_open_until ? "breaker_open" : s.throttled_until ? "rate_limited" : ""), nextAttempt(s),
  ]), 1);
  statuses.forEach((status, i) => {
    const row = byId("servers").rows[i];
    row.className = status === selected ? "selected" : "";
    row.tabIndex = 0;
    row.onclick = () => { location.hash = new URLSearchParams({ server: status.server }); };
    row.onkeydown = (event) => { if (event.key === "Enter") row.click(); };
  });
  const serving = statuses.filter((s) => s.state === "connected" || s.state === "proven").length;
  setText(byId("summary"), `${serving} of ${statuses.length} servers serving`);
}

async function showDetail(status) {
  const query = new URLSearchParams({ server: status.server });
  const history = await (await get(`history.json?${query}`)).json();
  if (!byId("diagram").firstChild) {
    const svg = new DOMParser().parseFromString(await (await get("lifecycle.svg")).text(), "image/svg+xml");
    byId("diagram").replaceChildren(svg.documentElement);
  }
  for (const node of byId("diagram").querySelectorAll(".node")) node.classList.toggle("current", node.id === `state-${status.state}`);
  setText(byId("name"), status.server);
  setText(byId("error"), [status.error, ...(status.dropped ?? []), ...(status.warnings ?? [])].filter(Boolean).join("\n"));
  byId("trace").href = `trace?${query}`;
  byId("trace").hidden = history.length === 0;
  fill(byId("history"), history.slice(-shownTransitions).reverse().map((t) => [
    new Date(t.at).toLocaleTimeString(), t.guard ? `${t.event} [${t.guard}]` : t.event, t.to, t.cause,
  ]), 2);
}

async function refresh() {
  try {
    const statuses = await (await get("status.json")).json();
    const wanted = new URLSearchParams(location.hash.slice(1)).get("server");
    const selected = statuses.find((s) => s.server === wanted) ?? statuses[0];
    showServers(statuses, selected);
    if (selected) await showDetail(selected);
    byId("detail").hidden = !selected;
    byId("summary").className = "";
  } catch (error) {
    setText(byId("summary"), `Not updating: ${error.message}`);
    byId("summary").className = "offline";
  }
}

addEventListener("hashchange", refresh);
(async function loop() {
  await refresh();
  setTimeout(loop, refreshMs);
})();
