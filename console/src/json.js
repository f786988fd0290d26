// JSON whose integers stay exact: one that a number would round is a bigint.

const exactJson = /** @type {JSON & { rawJSON?: (text: string) => unknown }} */ (JSON);

/** Whether this browser lets a program see and write the digits of a JSON number. */
export const keepsIntegersExact = exactJson.rawJSON !== undefined;

/**
 * @param {string} text
 * @returns {unknown}
 */
export function parse(text) {
  /** @type {(name: string, value: unknown, context?: { source?: string }) => unknown} */
  const revive = (_, value, { source = "" } = {}) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  return JSON.parse(text, revive);
}

/** @param {unknown} data */
export function stringify(data) {
  return JSON.stringify(data, (_, value) => (typeof value === "bigint" ? exactJson.rawJSON?.(String(value)) : value));
}
