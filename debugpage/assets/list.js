// The list of servers, and the counts above it.

import { byId, counted, element, setChildren, setText, trueName } from "./dom.js";
import { causeOf, groupOf, groups, howLong, keyOf, labelOf, lookOf, outline, stateOf, whereOf } from "./health.js";

// rows holds each server's item by its key. An item lasts as long as its server, so the focus stays with it.
const rows = new Map();

export const linkOf = (server) => rows.get(server)?.firstChild;

export const firstLink = () => byId("servers").querySelector("li:not([hidden]) a");

// bestLink is that of the server whose very name has been typed, or else the first.
export function bestLink() {
  const typed = byId("filter").value.trim();
  const links = [...byId("servers").querySelectorAll("li:not([hidden]) a")];
  return links.find((link) => link.title === typed) ??
    links.find((link) => link.title.toLowerCase() === typed.toLowerCase()) ?? links[0];
}

// showList says whyNone in place of the counts if there are no servers.
export function showList(statuses, chosen, now, whyNone) {
  const byGroup = groups.map((group) => ({ group, members: statuses.filter((s) => groupOf(s, now) === group) }));
  showCounts(byGroup.filter(({ members }) => members.length > 0), whyNone);

  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const ordered = [];
  for (const { group, members } of byGroup) {
    for (const status of members) {
      const row = rows.get(keyOf(status)) ?? addRow(status);
      fillRow(row, status, group, now);
      row.firstChild.ariaCurrent = keyOf(status) === chosen ? "true" : null;
      row.hidden = !matches(status, group, words, now);
      ordered.push(row);
    }
  }
  removeRowsBut(new Set(ordered));
  arrange(ordered);

  const found = ordered.filter((row) => !row.hidden).length;
  setText(byId("matches"), words.length > 0 ? `${found} of ${counted(ordered.length, "server")}` : "");
}

function showCounts(byGroup, whyNone) {
  const counts = byGroup.map(({ group, members }) =>
    element("span", `pill ${group.name}`, `${members.length} ${group.label}`));
  setChildren(byId("summary"), counts.length > 0 ? counts : [element("span", "quiet", whyNone)]);
}

function matches(status, group, words, now) {
  const text = [trueName(labelOf(status)), stateOf(status), causeOf(status, now), group.label, whereOf(status)]
    .join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

function addRow(status) {
  const server = keyOf(status);
  const link = element("a", "", ...["name", "state", "outline", "age", "where"].map((part) => element("span", part)));
  link.href = `#${new URLSearchParams({ server })}`;
  link.title = trueName(labelOf(status));
  const row = element("li", "", link);
  rows.set(server, row);
  return row;
}

function fillRow(row, status, group, now) {
  const [name, state, line, since, where] = row.firstChild.children;
  row.dataset.group = group.name;
  state.className = `state pill ${lookOf(status, now)}`;
  setText(name, trueName(labelOf(status)));
  setText(state, stateOf(status));
  setText(line, outline(status, now));
  setText(since, howLong(status, now));
  setText(where, whereOf(status));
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
