// Numbers, keys and ranges, as people read them.

/** @import { Integer, Key, Shard } from "./types.js" */

import { stringify } from "./json.js";

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @type {(amount: Integer, noun: string) => string} */
export const count = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(fraction: number) => string} */
export const percent = (fraction) => `${Math.floor(fraction * 100)}%`;

/** @type {(nodes: Integer[]) => string} */
export const nodeList = (nodes) => `${nodes.length === 1 ? "node" : "nodes"} ${nodes.join(", ")}`;

/** @param {Integer} bytes */
export function size(bytes) {
  const power = Math.floor(Math.log2(Math.max(Number(bytes), 1)) / 10);
  return `${(Number(bytes) / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${SIZE_UNITS[power]}`;
}

/** @type {(key: Key) => string} */
export const keyText = (key) => stringify(key);

/**
 * The keys of each table that a shard holds. A range includes its start, and not its end.
 * @param {Shard} shard
 */
export function keyRanges({ tables, start, end }) {
  return tables.map((table) => {
    const from = start?.table === table && `from ${keyText(start.key)}`;
    const to = end?.table === table && `below ${keyText(end.key)}`;
    return { table, range: [from, to].filter(Boolean).join(", ") || "all keys" };
  });
}
