// What a status means to an operator.

import { counted } from "./dom.js";
import { age, countdown } from "./time.js";

// A server that is back stays near the top for this long, so that one which flaps does not jump about.
const recentMilliseconds = 5 * 60 * 1000;

const meanings = {
  dormant: "not connected; a call wakes it",
  connecting: "a dial is under way",
  connected: "serving, but not yet proven by a call or a keepalive",
  proven: "serving",
  degraded: "lost; it will be dialled again",
  suspect: "its credentials were refused; they get one more try",
  parked: "its tools are withdrawn, and it is probed slowly",
  stopped: "not supervised",
  invalid: "not started; correct its entry in the config",
  hindered: "it has a connection, but calls may fail or wait",
  trial: "its breaker has cooled down: the next call is a trial, and closes it if it succeeds",
};

// stateOf tells an entry with a mistake from one that was turned off, though both are stopped.
export function stateOf(status) {
  const isInvalid = status.state === "stopped" && status.cause === "invalid_config";
  return isInvalid ? "invalid" : status.state;
}

// lookOf names a state's colour and meaning. A server that is connected but has a cause must not look well.
export function lookOf(status, now) {
  if (isOnTrial(status, now)) return "trial";
  const isHindered = isServing(status) && (causeOf(status, now) !== "" || status.failed_calls > 0);
  return isHindered ? "hindered" : stateOf(status);
}

export function meaningOf(status, now) {
  const hasOnlyFailedCalls = lookOf(status, now) === "hindered" && causeOf(status, now) === "";
  return hasOnlyFailedCalls ? "serving, but calls have failed in the last 5 minutes" : meanings[lookOf(status, now)];
}

const isBreakerOpen = (status, now) => new Date(status.breaker_open_until) > now;
const isOnTrial = (status, now) => new Date(status.breaker_open_until) <= now && !status.cause && !status.throttled_until;

export function causeOf(status, now) {
  if (status.cause) return status.cause;
  if (isBreakerOpen(status, now)) return "breaker_open";
  return status.throttled_until ? "rate_limited" : "";
}

export function nextAttempt(status, now) {
  const at = status.next_attempt ?? status.throttled_until ?? (isBreakerOpen(status, now) && status.breaker_open_until);
  return at ? countdown(at, now) : "";
}

// howLong counts from the start of an outage, since each probe begins the state afresh.
export const howLong = (status, now) =>
  (status.down_since ? `down for ${age(status.down_since, now)}` : `for ${age(status.since, now)}`);

// whereOf tells apart servers of one name, on the page that shows several programs.
export const whereOf = (status) =>
  (status.key ? [status.client, status.folder, `gateway ${status.gateway}`].filter(Boolean).join(" · ") : "");

// keyOf is what the routes take for a server, and labelOf what a person calls it.
export const labelOf = (status) => (status.instance ? `${status.server}@${status.instance}` : status.server);
export const keyOf = (status) => status.key ?? labelOf(status);

const isServing = (status) => status.state === "connected" || status.state === "proven";
const isOff = (status) => status.state === "stopped";

export function isFailing(status, now) {
  if (isOff(status)) return stateOf(status) === "invalid";
  const isBetweenDials = ["degraded", "suspect", "parked"].includes(status.state);
  return isBetweenDials || Boolean(status.error || isBreakerOpen(status, now) || status.throttled_until);
}

// doubts are the reasons to look at a server that works.
function doubts(status, now) {
  const incident = status.last_incident;
  const failedRecently = incident && now - new Date(incident.at) < recentMilliseconds;
  return [
    isOnTrial(status, now) && "the next call is a trial",
    status.failed_calls && counted(status.failed_calls, "failed call"),
    failedRecently && `${incident.cause} ${age(incident.at, now)} ago`,
    status.failed_before && "failed its last start",
    status.withheld && `${status.withheld.length} withheld`,
    status.dropped && `${status.dropped.length} malformed`,
    status.warnings && counted(status.warnings.length, "warning"),
  ].filter(Boolean);
}

// The groups, worst first. A server is in the first that holds it.
export const groups = [
  { name: "failing", label: "failing", holds: isFailing },
  { name: "doubtful", label: "to check", holds: (status, now) => (isOff(status) ? Boolean(status.warnings) : doubts(status, now).length > 0) },
  { name: "serving", label: "serving", holds: isServing },
  { name: "starting", label: "starting", holds: (status) => status.state === "connecting" },
  { name: "idle", label: "idle", holds: (status) => !isOff(status) },
  { name: "off", label: "off", holds: isOff },
];

export const groupOf = (status, now) => groups.find((group) => group.holds(status, now));

// outline is a server's line in the list.
export function outline(status, now) {
  const next = nextAttempt(status, now);
  return [
    causeOf(status, now),
    next && `next attempt ${next}`,
    ...(isFailing(status, now) ? [] : doubts(status, now)),
    (status.tools > 0 || isServing(status)) && counted(status.tools, "tool"),
    status.restarts && counted(status.restarts, "restart"),
  ].filter(Boolean).join(" · ");
}
