// The chosen server's recent calls. Only a program that uses package control has any.

import { byId, element, setChildren, trueName } from "./dom.js";
import { moment } from "./time.js";

const outcomes = {
  ok: { name: "ok", look: "serving" },
  tool_error: { name: "tool's error", look: "doubtful", ran: "it ran" },
  server_error: { name: "JSON-RPC error", look: "failing", ran: "it may have run" },
  not_sent: { name: "not sent", look: "failing", ran: "it did not run" },
  unknown: { name: "outcome unknown", look: "failing", ran: "it may have run" },
};

const took = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)}\u00a0ms` : `${seconds.toFixed(1)}\u00a0s`);

export function showCalls(calls, now) {
  byId("calls").hidden = !calls?.length;
  setChildren(byId("calls").querySelector("ol"), (calls ?? []).toReversed().map((call) => {
    const { name, look, ran } = outcomes[call.outcome] ?? { name: call.outcome, look: "" };
    const notes = [call.cause !== call.outcome && call.cause, call.code && `code ${call.code}`, ran, took(call.seconds)];
    return element("li", "",
      element("time", "quiet", moment(call.at, now)),
      element("span", "tool", trueName(call.tool ?? call.method ?? "a lent session")),
      element("span", `pill ${look}`, name),
      element("span", "cause", notes.filter(Boolean).join(" · ")));
  }));
}
