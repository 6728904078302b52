// Numbers and times as people read them. Times come as seconds since the epoch.

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;

export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor((ms / 1000) % 60)} s`;
}

const USD = { style: "currency", currency: "USD" };
const CENTS = new Intl.NumberFormat("en", USD);
// A call to a small model costs well under a hundredth of a cent.
const TWO_DIGITS = new Intl.NumberFormat("en", {
  ...USD,
  minimumSignificantDigits: 2,
  maximumSignificantDigits: 2,
});

export function dollars(amount) {
  if (amount == null) return "–";
  if (amount > 0 && amount < 0.00001) return "<$0.00001";
  return (amount > 0 && amount < 0.1 ? TWO_DIGITS : CENTS).format(amount);
}

const UNITS = { year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 };
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export function relative(time) {
  const seconds = time - Date.now() / 1000;
  const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return RELATIVE.format(Math.round(seconds / size), unit);
  return seconds > 5 ? "in under a minute" : "just now";
}

export const moment = (time, options = { dateStyle: "medium", timeStyle: "medium" }) =>
  new Date(time * 1000).toLocaleString(undefined, options);

/** JSON text, indented. Other text, and a number that parsing would round, stay as they are. */
export function indented(text) {
  try {
    return /^[[{]/.test(text) && !/\d{16}/.test(text)
      ? JSON.stringify(JSON.parse(text), null, 2)
      : text;
  } catch {
    return text;
  }
}

/** Spells out characters that cannot be seen, or that reorder those around them. */
export const visible = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

const TONES = {
  good: ["completed", "ok", "cited", "rated up", "rose"],
  bad: ["failed", "error", "invalid", "blocked", "block", "denied", "rated down", "fell", "made up"],
  wary: ["pending", "deferred", "unknown", "redact", "retry", "fallback", "cut off"],
  busy: ["running"],
};

/** The class that colours a status. "Approved" has none, since the call may still have failed. */
export const toneOf = (status) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "";
