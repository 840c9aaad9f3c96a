// Numbers as people read them.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (number) => Math.round(number).toLocaleString("en");
export const rate = (number) => (number < 10 && number > 0 ? number.toFixed(1) : count(number));

export function bytes(number) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(number, 1)) / 3), units.length - 1);
  return `${threeDigits.format(number / 1000 ** power)} ${units[power]}`;
}

export function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < 10_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  const seconds = Math.round(milliseconds / 1000);
  return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

/** Joins those of the facts that there are. A line may break only between them. */
export function facts(...all) {
  const unbroken = (fact) => fact.replaceAll(" ", "\u00a0");
  return all.filter(Boolean).map(unbroken).join(" · ");
}
