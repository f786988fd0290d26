// Calls to the node that served the page, and the token that goes with them.

/** @import { Cluster, Found, Import, Index, Integer, Key, SearchRequest, Table, TableIndex } from "./types.js" */

import { parse, stringify } from "./json.js";

const TOKEN_ITEM = "concord-token";
/** A browser opens six connections to a host, and asking about indexes must leave some for the rest. */
const INDEX_CALLS_MAX = 2;

export class ApiError extends Error {
  /**
   * @param {string} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** Fires `refused` when the node wants a token, or another one. */
export const session = new EventTarget();

export const hasToken = () => sessionStorage.getItem(TOKEN_ITEM) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN_ITEM);
/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN_ITEM, token);

/**
 * A GET, or with a body a POST.
 * @template Reply
 * @param {(string | Integer)[]} path What follows `/v1`.
 * @param {{ body?: object, signal?: AbortSignal }} options
 * @returns {Promise<Reply>}
 */
async function call(path, { body, signal }) {
  const token = sessionStorage.getItem(TOKEN_ITEM);
  const headers = new Headers(body && { "content-type": "application/json" });
  if (token !== null) headers.set("authorization", `Bearer ${token}`);
  const url = `/v1/${path.map((part) => encodeURIComponent(String(part))).join("/")}`;
  const unanswered = () => {
    signal?.throwIfAborted();
    throw new ApiError("no-answer", "The node does not answer.");
  };
  const request = { method: body ? "POST" : "GET", headers, body: body && stringify(body), signal };
  const response = await fetch(url, { ...request, cache: "no-store" }).catch(unanswered);
  const text = await response.text().catch(unanswered);
  signal?.throwIfAborted();
  if (response.ok) return /** @type {Reply} */ (parse(text));
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN_ITEM)) {
    session.dispatchEvent(new Event("refused"));
  }
  throw errorOf(response.status, text);
}

/**
 * @param {number} status
 * @param {string} text
 */
function errorOf(status, text) {
  try {
    const { error } = /** @type {{ error: { kind: string, message: string } }} */ (parse(text));
    return new ApiError(error.kind, error.message);
  } catch {
    // A proxy's errors are not ours.
    return new ApiError("http", `The request failed with HTTP status ${status}.`);
  }
}

/** @type {(signal: AbortSignal) => Promise<Cluster>} */
export const cluster = (signal) => call(["cluster"], { signal });

/** @type {(signal?: AbortSignal) => Promise<{ tables: Table[] }>} */
export const tables = (signal) => call(["tables"], { signal });

/** @type {(signal: AbortSignal) => Promise<{ jobs: Import[] }>} */
export const imports = (signal) => call(["imports"], { signal });

/** @type {(table: string, index: string, body: SearchRequest, signal: AbortSignal) => Promise<Found>} */
export const search = (table, index, body, signal) =>
  call(["tables", table, "indexes", index, "search"], { body, signal });

/** @type {(table: string, key: Key) => Promise<unknown>} */
export const split = (table, key) => call(["tables", table, "split"], { body: { key } });

/** @type {(left: Integer, right: Integer) => Promise<unknown>} */
export const merge = (left, right) => call(["shards", "merge"], { body: { left, right } });

/** @type {(shard: Integer, from: Integer, to: Integer) => Promise<unknown>} */
export const move = (shard, from, to) => call(["shards", shard, "move"], { body: { from, to } });

/**
 * The indexes that take searches, without those that are being built to replace them.
 * @param {Table} table
 */
export const servingIndexes = (table) => table.fulltext_indexes.filter((index) => !index.replacement);

/**
 * The status of every index of every table.
 * @param {AbortSignal} signal
 * @returns {Promise<TableIndex[]>}
 */
export async function indexes(signal) {
  const wanted = (await tables(signal)).tables.flatMap((table) =>
    servingIndexes(table).map((index) => ({ table: table.name, name: index.name })),
  );
  /** @type {(name: { table: string, name: string }) => Promise<TableIndex[]>} */
  const describe = async ({ table, name }) => {
    try {
      return [{ table, index: /** @type {Index} */ (await call(["tables", table, "indexes", name], { signal })) }];
    } catch (error) {
      // It was dropped after it was listed.
      if (error instanceof ApiError && error.kind === "not-found") return [];
      throw error;
    }
  };
  const described = [];
  while (wanted.length > 0) described.push(...(await Promise.all(wanted.splice(0, INDEX_CALLS_MAX).map(describe))));
  return described.flat();
}
