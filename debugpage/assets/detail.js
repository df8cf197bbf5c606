// All that is known of the chosen server.

import { byId, element, hasSelection, setChildren, setText } from "./dom.js";
import { causeOf, lookOf, meaningOf, nextAttempt, stateOf } from "./health.js";
import { age, moment } from "./time.js";

let shownServer = null;

// showDetail takes a null server if none is chosen, and no status if the chosen one does not exist.
export function showDetail(server, status, transitions, now) {
  const isSameServer = server === shownServer;
  const paused = isSameServer && hasSelection(byId("report"));
  byId("paused").hidden = !paused;
  byId("gone").hidden = Boolean(status);
  if (paused) return;

  shownServer = server;
  byId("detail").hidden = server === null;
  setText(byId("name"), server ?? "");
  byId("report").hidden = !status;
  if (!status) return;
  showState(status);
  if (!isSameServer) startAfresh();
  showFacts(status, now);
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
}

function showState(status) {
  byId("state").className = `pill ${lookOf(status)}`;
  setText(byId("state"), stateOf(status));
  setText(byId("meaning"), meaningOf(status));
  setText(byId("error"), status.error);
  for (const node of byId("diagram").querySelectorAll(".node")) {
    node.classList.toggle("current", node.id === `state-${status.state}`);
  }
}

function showFacts(status, now) {
  const sampling = status.sampling;
  const facts = [
    ["Since", `${moment(status.since, now)}, ${age(status.since, now)} ago`],
    ["Cause", causeOf(status)],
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
  ];
  const known = facts.filter(([, value]) => value);
  setChildren(byId("facts"), known.map(([label, value]) =>
    element("div", "", element("dt", "", label), element("dd", "", value))));
}

function showIncident(status, now) {
  const incident = status.last_incident;
  const isShownAsError = incident?.error === status.error;
  byId("incident").hidden = !incident || isShownAsError;
  if (!incident) return;
  setText(byId("incident-when"), `${incident.cause} at ${moment(incident.at, now)}, ${age(incident.at, now)} ago`);
  setText(byId("incident-error"), incident.error);
}

function showNotes(status) {
  for (const field of ["withheld", "dropped", "warnings", "tolerated"]) {
    const notes = status[field] ?? [];
    byId(field).hidden = notes.length === 0;
    setChildren(byId(field).querySelector("ul"), notes.map((note) => element("li", "", note)));
  }
  byId("stderr").hidden = !status.stderr;
  setText(byId("stderr").querySelector("pre"), status.stderr);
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
    if (step.error && step.error !== errorAbove) {
      item.append(element("span", "why quiet", step.error));
      errorAbove = step.error;
    }
    items.push(item);
  }
  setChildren(byId("history"), items);
}
