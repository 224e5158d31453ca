// Numbers and times as people read them.
const NOTHING = "–";

function formatter(options) {
  const format = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NOTHING : format.format(value || 0).replace("-", "−"));
}

export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const change = formatter({ style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" });
export const price = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 6 });
export const factor = formatter({ maximumFractionDigits: 6 });
const threeDigits = formatter({ maximumSignificantDigits: 3 });
const scientific = formatter({ notation: "scientific", maximumSignificantDigits: 3 });

export function amount(value) {
  const size = Math.abs(value);
  if (size >= 1e7) return compact(value);
  if (size >= 1000) return count(value);
  return size && size < 1e-5 ? scientific(value) : threeDigits(value);
}

export const interval = ([low, high]) => `${amount(low)} to ${amount(high)}`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (date) => date.toLocaleTimeString("en-GB");
export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

const UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 0.001]];
const twoDigits = formatter({ maximumFractionDigits: 1 });

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
  const units = seconds / size;
  return `${units < 10 ? twoDigits(units) : count(units)} ${unit}`;
}

// A lift is called good or bad only when its whole interval is.
export function verdict(lift) {
  if (lift?.interval[0] > 0) return "good";
  return lift?.interval[1] < 0 ? "bad" : "unsure";
}

// When only bounds on a lift are known, its value is one of the bounds, so only the sign is shown.
export function liftText(lift) {
  if (lift?.method === "bounds") return { good: "Positive", bad: "Negative", unsure: "Unclear" }[verdict(lift)];
  return lift?.relative == null ? amount(lift?.per_decision) : change(lift.relative);
}
