// All that is known of the chosen server.

import { showCalls } from "./calls.js";
import { byId, element, hasSelection, setChildren, setText, trueName } from "./dom.js";
import { causeOf, isFailing, labelOf, lookOf, meaningOf, nextAttempt, stateOf } from "./health.js";
import { setPaused } from "./pause.js";
import { age, moment } from "./time.js";

let shownServer = null;

// showDetail takes a null server if none is chosen, and no status if the chosen one does not exist.
export function showDetail(server, status, { transitions, calls }, now) {
  const isSameServer = server === shownServer;
  const paused = isSameServer && hasSelection(byId("report"));
  setPaused(byId("report"), paused && `The server is now ${status ? stateOf(status) : "gone"}.`);
  byId("gone").hidden = Boolean(status);
  if (paused) return;

  shownServer = server;
  byId("detail").hidden = server === null;
  if (status || !isSameServer) setText(byId("name"), trueName(status ? labelOf(status) : server ?? ""));
  byId("report").hidden = !status;
  if (!status) return;
  showState(status, now);
  if (!isSameServer) startAfresh();
  showFacts(status, now);
  showAdvice(status, now);
  showCalls(calls, now);
  showIncident(status, now);
  showNotes(status);
  showHistory(server, transitions, now);
}

export function setDiagram(svg) {
  byId("diagram").replaceChildren(new DOMParser().parseFromString(svg, "image/svg+xml").documentElement);
}

export const hasDiagram = () => byId("diagram").hasChildNodes();

// startAfresh drops what belonged to the server before: a selection, and the places scrolled to.
function startAfresh() {
  if (hasSelection(byId("detail"))) getSelection().removeAllRanges();
  byId("diagram").querySelector(".current")?.scrollIntoView({ inline: "center" }); // for a narrow screen
  byId("detail").scrollTop = 0;
  setText(byId("trace-failure"), "");
}

// brief leaves a long stderr out of an error, since that has a place of its own. It keeps the likeliest line.
function brief(error = "") {
  const mostLines = 3;
  const marker = "; stderr: ";
  const start = error.indexOf(marker);
  const lines = error.slice(start + marker.length).trimEnd().split("\n");
  if (start < 0 || lines.length <= mostLines) return error;
  const likeliest = lines.findLast((line) => /^\S*(error|exception|fatal|panic)\b/i.test(line)) ?? lines.at(-1);
  return `${error.slice(0, start)}; in stderr: ${likeliest.trim()}`;
}

// showOutput keeps the end of a long text in view, as a terminal does, unless the reader has scrolled back.
function showOutput(box, text) {
  const wasAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 2;
  if (setText(box, text) && wasAtEnd) box.scrollTop = box.scrollHeight;
}

function showAdvice(status, now) {
  const canRetry = isFailing(status, now) && status.state !== "stopped";
  byId("advice").hidden = !status.fix && !canRetry;
  byId("retry").hidden = !canRetry;
  setText(byId("fix"), status.fix);
  setText(byId("retry-how"), status.retry ? "To try again now, run" : "To try again now, have the program call");
  setText(byId("retry-command"), status.retry ?? `Supervisor.Reconnect(${JSON.stringify(labelOf(status))})`);
}

function showState(status, now) {
  byId("state").className = `pill ${lookOf(status, now)}`;
  setText(byId("state"), stateOf(status));
  setText(byId("meaning"), meaningOf(status, now));
  setText(byId("error"), brief(status.error));
  for (const node of byId("diagram").querySelectorAll(".node")) {
    node.classList.toggle("current", node.id === `state-${status.state}`);
  }
}

function showFacts(status, now) {
  const sampling = status.sampling;
  const since = status.down_since ?? status.since;
  const facts = [
    [status.down_since ? "Down since" : "Since", `${moment(since, now)}, ${age(since, now)} ago`],
    ["Cause", causeOf(status, now)],
    ["Step", status.step],
    ["Exit code", status.exit_code?.toString()],
    ["Next attempt", nextAttempt(status, now)],
    ["Transport", status.transport],
    ["Protocol", status.protocol],
    ["Process id", status.pid],
    ["Tools", String(status.tools)],
    ["Dials", status.dials],
    ["Restarts", status.restarts && `${status.restarts}, with state lost`],
    ["Lines skipped", status.skipped_lines],
    ["Sampling", sampling && `${sampling.requests} asked, ${sampling.errors} failed`],
    ["Client", status.client],
    ["Gateway", status.key && status.gateway],
    [status.transport === "stdio" ? "Command" : "URL", status.endpoint, "wide"],
    ["Folder", status.folder, "wide"],
  ];
  const known = facts.filter(([, value]) => value);
  setChildren(byId("facts"), known.map(([label, value, width = ""]) =>
    element("div", width, element("dt", "", label), element("dd", "", value))));
}

function showIncident(status, now) {
  const incident = status.last_incident;
  const isShownAsError = incident?.error === status.error;
  byId("incident").hidden = !incident || isShownAsError;
  if (!incident) return;
  setText(byId("incident-when"), `${incident.cause} at ${moment(incident.at, now)}, ${age(incident.at, now)} ago`);
  showOutput(byId("incident-error"), incident.error);
}

function showNotes(status) {
  for (const field of ["withheld", "dropped", "warnings", "tolerated"]) {
    const notes = status[field] ?? [];
    byId(field).hidden = notes.length === 0;
    setChildren(byId(field).querySelector("ul"), notes.map((note) => element("li", "", note)));
  }
  byId("stderr").hidden = !status.stderr;
  showOutput(byId("stderr").querySelector("pre"), status.stderr);
}

// showHistory gives an error's text only where it differs from the one above, or a flap would bury the rest.
function showHistory(server, transitions, now) {
  byId("transitions").hidden = transitions.length === 0;
  byId("trace").href = `trace?${new URLSearchParams({ server })}`;
  let errorAbove = "";
  const items = [];
  for (const step of transitions.toReversed()) {
    const item = element("li", "",
      element("time", "quiet", moment(step.at, now)),
      element("span", "event", step.guard ? `${step.event} [${step.guard}]` : step.event),
      element("span", `pill ${step.to}`, step.to),
      element("span", "cause", step.cause ?? ""));
    const error = brief(step.error);
    if (error && error !== errorAbove) {
      item.append(element("span", "why quiet", error));
      errorAbove = error;
    }
    items.push(item);
  }
  setChildren(byId("history"), items);
}
