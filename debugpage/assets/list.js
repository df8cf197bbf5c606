// The list of servers, and the counts above it.

import { byId, counted, element, setChildren, setText } from "./dom.js";
import { causeOf, groupOf, groups, lookOf, outline, stateOf } from "./health.js";
import { age } from "./time.js";

// rows holds each server's item by its name. An item lasts as long as its server, so the focus stays with it.
const rows = new Map();

export const linkOf = (server) => rows.get(server)?.firstChild;

export const firstLink = () => byId("servers").querySelector("li:not([hidden]) a");

export function showList(statuses, chosen, now) {
  const byGroup = groups.map((group) => ({ group, members: statuses.filter((s) => groupOf(s, now) === group) }));
  showCounts(byGroup.filter(({ members }) => members.length > 0));

  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const ordered = [];
  for (const { group, members } of byGroup) {
    for (const status of members) {
      const row = rows.get(status.server) ?? addRow(status.server);
      fillRow(row, status, group, now);
      row.firstChild.ariaCurrent = status.server === chosen ? "true" : null;
      row.hidden = !matches(status, group, words);
      ordered.push(row);
    }
  }
  removeRowsBut(new Set(ordered));
  arrange(ordered);

  const found = ordered.filter((row) => !row.hidden).length;
  setText(byId("matches"), words.length > 0 ? `${found} of ${counted(ordered.length, "server")}` : "");
}

function showCounts(byGroup) {
  const counts = byGroup.map(({ group, members }) =>
    element("span", `pill ${group.name}`, `${members.length} ${group.label}`));
  setChildren(byId("summary"), counts.length > 0 ? counts : [element("span", "quiet", "No servers are configured.")]);
}

function matches(status, group, words) {
  const text = [status.server, stateOf(status), causeOf(status), group.label].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function addRow(server) {
  const link = element("a", "", ...["name", "state", "outline", "age"].map((part) => element("span", part)));
  link.href = `#${new URLSearchParams({ server })}`;
  link.title = server;
  const row = element("li", "", link);
  rows.set(server, row);
  return row;
}

function fillRow(row, status, group, now) {
  const [name, state, line, since] = row.firstChild.children;
  row.dataset.group = group.name;
  state.className = `state pill ${lookOf(status)}`;
  setText(name, status.server);
  setText(state, stateOf(status));
  setText(line, outline(status, now));
  setText(since, `for ${age(status.since, now)}`);
}

function removeRowsBut(kept) {
  for (const [server, row] of rows) {
    if (kept.has(row)) continue;
    row.remove();
    rows.delete(server);
  }
}

// arrange moves only the rows that are out of place. Moving one takes the focus from it, so that is put back.
function arrange(ordered) {
  const list = byId("servers");
  const focused = document.activeElement;
  ordered.forEach((row, i) => {
    if (list.children[i] !== row) list.insertBefore(row, list.children[i] ?? null);
  });
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}
