// Keeps replies current while a view is open, and says why one is missing.

import { ApiError } from "./api.js";
import { emptyState, problem } from "./dom.js";

const REFRESH_MS = 2000;

/**
 * The latest answer to a question that is asked again and again. A failure keeps the answer before it.
 * @template Value
 */
export class Watched {
  /** @type {Value | undefined} */
  value;
  /** @type {unknown} */
  error;
  #timer = 0;
  #question = new AbortController();
  #load;
  #changed;
  #closed;

  /**
   * @param {(signal: AbortSignal) => Promise<Value>} load
   * @param {() => void} changed
   * @param {AbortSignal} closed
   */
  constructor(load, changed, closed) {
    this.#load = load;
    this.#changed = changed;
    this.#closed = closed;
    closed.addEventListener("abort", () => this.#stop());
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh(), { signal: closed });
    this.refresh();
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#question.abort();
  }

  /** Asks now, and drops a question that is under way. */
  async refresh() {
    if (this.#closed.aborted) return;
    this.#stop();
    this.#question = new AbortController();
    const { signal } = this.#question;
    const outcome = await this.#load(signal).then(
      (value) => ({ value, error: undefined }),
      (error) => ({ value: this.value, error }),
    );
    if (signal.aborted) return;
    Object.assign(this, outcome);
    this.#timer = window.setTimeout(() => document.hidden || this.refresh(), REFRESH_MS);
    this.#changed();
  }
}

/**
 * What to show for the first of these that has failed, if any has.
 * @param {{ error: unknown }[]} watched
 */
export function trouble(...watched) {
  const error = watched.find(({ error }) => error !== undefined)?.error;
  if (error instanceof ApiError && error.kind === "no-cluster") {
    const advice = "Restart this node with --join to join one, or found one on it:";
    return emptyState("This node is not in a cluster", advice, `concord --addr ${location.host} cluster init`);
  }
  return error === undefined ? undefined : problem(error);
}
