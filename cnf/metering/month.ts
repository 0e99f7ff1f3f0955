// Billing months. Each starts at 00:00 UTC on a given day, or on the last day of a calendar month that is too short.

/** Counts calendar months since January 1970. A billing month has the number of the one that it starts in. */
export type Month = number;

export function monthStartMs(month: Month, startDay: number): number {
  const lastDay = new Date(Date.UTC(1970, month + 1, 0)).getUTCDate();
  return Date.UTC(1970, month, Math.min(startDay, lastDay));
}

export function monthAt(wallMs: number, startDay: number): Month {
  const date = new Date(wallMs);
  const month = (date.getUTCFullYear() - 1970) * 12 + date.getUTCMonth();
  return wallMs < monthStartMs(month, startDay) ? month - 1 : month;
}
