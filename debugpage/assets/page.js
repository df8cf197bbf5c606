// Asks the program for its status each second, and draws the latest answer.
// The chosen server is kept only in the address, as #server=NAME, so that the address can be shared.

import { hasDiagram, setDiagram, showDetail } from "./detail.js";
import { byId, hasSelection, setText } from "./dom.js";
import { firstLink, linkOf, showList } from "./list.js";
import { duration, moment } from "./time.js";

const refreshMilliseconds = 1000;
const patienceMilliseconds = 4000;
const sideBySide = matchMedia("(min-width: 60rem)"); // as in page.css

let latest = null; // the last whole answer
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
  const [program, statuses, transitions] = await Promise.all([
    getJSON("program.json"),
    getJSON("status.json"),
    server === null ? [] : getJSON(`history.json?${new URLSearchParams({ server })}`),
  ]);
  if (!hasDiagram()) setDiagram(await (await get("lifecycle.svg")).text());
  const now = new Date(program.now);
  // A caller's own instance goes by its label, which the routes take in place of a server's name.
  for (const status of statuses) if (status.instance) status.server += `@${status.instance}`;
  return { now, refusal: program.config_error, statuses, server, transitions, receivedAt: performance.now() };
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
}

function draw() {
  if (!latest) return;
  const { now, statuses } = latest;
  const server = chosenServer();
  const transitions = latest.server === server ? latest.transitions : [];
  showRefusal(latest.refusal);
  showList(statuses, server, now);
  showDetail(server, statuses.find((status) => status.server === server), transitions, now);
}

function showRefusal(refusal) {
  if (hasSelection(byId("refusal-why"))) return;
  byId("refusal").hidden = !refusal;
  setText(byId("refusal-why"), refusal);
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
  firstLink()?.click();
});

await refresh();
chooseAtStart();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, refreshMilliseconds));
  await refresh();
}
