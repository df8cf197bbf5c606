// Asks the program for its status each second, and draws the latest answer.
// The chosen server is kept only in the address, as #server=NAME, so that the address can be shared.

import { hasDiagram, setDiagram, showDetail } from "./detail.js";
import { byId, hasSelection, setText } from "./dom.js";
import { keyOf } from "./health.js";
import { bestLink, firstLink, linkOf, showList } from "./list.js";
import { setPaused } from "./pause.js";
import { duration, moment } from "./time.js";

const refreshMilliseconds = 1000;
const patienceMilliseconds = 4000;
const sideBySide = matchMedia("(min-width: 60rem)"); // as in page.css

let latest = null; // the last whole answer
let hasChosen = false;
let lastAsked = 0; // numbers the refreshes, so that a slow one cannot overwrite a later one

const serverIn = (url) => new URLSearchParams(new URL(url).hash.slice(1)).get("server");
const chosenServer = () => serverIn(location.href);

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(patienceMilliseconds) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response;
}

const getJSON = async (url) => (await get(url)).json();

async function ask(server) {
  const query = new URLSearchParams({ server });
  const [program, statuses, transitions, calls] = await Promise.all([
    getJSON("program.json"),
    getJSON("status.json"),
    server === null ? [] : getJSON(`history.json?${query}`),
    server === null ? null : getJSON(`calls.json?${query}`),
  ]);
  if (!hasDiagram()) setDiagram(await (await get("lifecycle.svg")).text());
  const now = new Date(program.now);
  return { now, program, statuses, server, transitions, calls, receivedAt: performance.now() };
}

async function refresh() {
  const asked = ++lastAsked;
  let answer;
  try {
    answer = await ask(chosenServer());
  } catch (error) {
    if (asked === lastAsked) showStale(error);
    return;
  }
  if (asked !== lastAsked) return;
  latest = answer;
  showStale(null);
  draw();
  if (!hasChosen && answer.statuses.length > 0) chooseAtStart();
}

function draw() {
  if (!latest) return;
  const { now, program, statuses } = latest;
  const server = chosenServer();
  const past = latest.server === server ? latest : { transitions: [], calls: null };
  showBanner("refusal", program.config_error, "The config has since been mended.");
  showBanner("notices", program.warnings?.join("\n"), "These warnings no longer hold.");
  showList(statuses, server, now, whyNoServers(program));
  showDetail(server, statuses.find((status) => keyOf(status) === server), past, now);
}

function whyNoServers(program) {
  if (program.waiting) return "No client has connected yet, so no server has been started.";
  return program.is_all ? "No server is running." : "No servers are configured.";
}

function showBanner(id, text, onceGone) {
  const [banner, box] = [byId(id), byId(`${id}-why`)];
  const paused = !banner.hidden && hasSelection(box);
  setPaused(banner, paused && (text ? "What is grey may be out of date." : onceGone));
  if (paused) return;
  banner.hidden = !text;
  setText(box, text);
}

// downloadTrace fetches the trace itself, since a link that fails would put the browser's error page in our place.
async function downloadTrace(event) {
  event.preventDefault();
  try {
    const response = await get(event.currentTarget.href);
    const link = document.createElement("a");
    link.download = response.headers.get("Content-Disposition").split('"')[1];
    link.href = URL.createObjectURL(await response.blob());
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), patienceMilliseconds);
    setText(byId("trace-failure"), "");
  } catch (error) {
    setText(byId("trace-failure"), `The program did not give the trace (${error.message}).`);
  }
}

function showStale(error) {
  document.body.classList.toggle("stale", Boolean(error));
  document.title = error ? "mcpkeep (not updating)" : "mcpkeep";
  byId("stale").hidden = !error;
  if (!error) return;
  let why = `(${error.message})`;
  if (latest) {
    const waited = duration(performance.now() - latest.receivedAt);
    why = `This is how things stood at ${moment(latest.now, latest.now)}, ${waited} ago ${why}.`;
  }
  setText(byId("stale-why"), why);
}

// followChoice takes the eye and the focus to the details, or back to the row that they came from.
function followChoice(event) {
  draw();
  if (chosenServer() === null) {
    linkOf(serverIn(event.oldURL))?.focus();
  } else if (!sideBySide.matches) {
    byId("name").focus(); // the list, which had the focus, has made way
  }
  refresh();
}

// chooseAtStart fills the room for details with the worst server's. After that only the user chooses.
function chooseAtStart() {
  hasChosen = true;
  if (chosenServer() !== null) {
    linkOf(chosenServer())?.scrollIntoView({ block: "nearest" });
  } else if (sideBySide.matches && firstLink()) {
    location.replace(firstLink().href);
  }
}

addEventListener("hashchange", followChoice);
// Choosing the chosen row again leads into its details, which are otherwise a Tab away for each row below it.
byId("servers").addEventListener("click", (event) => {
  if (event.target.closest("a")?.ariaCurrent) byId("name").focus();
});
byId("filter").addEventListener("input", draw);
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  bestLink()?.click();
});
byId("trace").addEventListener("click", downloadTrace);
byId("resume").addEventListener("click", () => getSelection().removeAllRanges());
document.addEventListener("selectionchange", () => {
  if (getSelection().isCollapsed && !byId("paused").hidden) draw();
});

await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, refreshMilliseconds));
  await refresh();
}
