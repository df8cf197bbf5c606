// A part of the page in which text is selected is left as it is, and must not then pass for the present.

import { byId, setText } from "./dom.js";

// news holds, for each part that is paused, what it would now say.
const news = new Map();

// setPaused marks a part as paused, or with no text as live again.
export function setPaused(part, text) {
  if (text) news.set(part, text);
  else news.delete(part);
  part.classList.toggle("paused", Boolean(text));
  byId("paused").hidden = news.size === 0;
  setText(byId("paused-news"), [...news.values()].join(" "));
}
