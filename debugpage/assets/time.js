// Times as text. Every `now` is the program's, since the viewer's clock may be wrong.

const minute = 60;
const hour = 60 * minute;
const day = 24 * hour;

export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 2 * minute) return `${seconds} s`;
  if (seconds < 2 * hour) return `${Math.round(seconds / minute)} min`;
  if (seconds < 2 * day) return `${Math.round(seconds / hour)} h`;
  return `${Math.round(seconds / day)} days`;
}

export const age = (time, now) => duration(now - new Date(time));

export const countdown = (time, now) => (new Date(time) - now < 500 ? "now" : `in ${duration(new Date(time) - now)}`);

const timeOfDay = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const today = new Intl.DateTimeFormat(undefined, timeOfDay);
const anotherDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...timeOfDay });

// moment is in the viewer's time zone, with the date unless it is today's.
export function moment(time, now) {
  const date = new Date(time);
  const format = date.toDateString() === now.toDateString() ? today : anotherDay;
  return format.format(date);
}
