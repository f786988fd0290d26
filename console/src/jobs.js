// The view of the cluster's long work. Only imports are recorded as jobs; the rest is read from the state of things.

/** @import { Cluster, Import, Index, Shard, TableIndex } from "./types.js" */

import * as api from "./api.js";
import { badge, element, emptyState, fill } from "./dom.js";
import { count, nodeList, percent, size } from "./format.js";
import { trouble, Watched } from "./watch.js";

/**
 * @typedef {object} Job
 * @property {string} title
 * @property {string} detail
 * @property {keyof typeof TONES} state
 * @property {number} [progress] From 0 to 1, where it can be known.
 * @property {string} [error]
 */

const TONES = /** @type {const} */ ({ running: "busy", succeeded: "good", failed: "bad", cancelled: "plain" });
const IMPORT_STATES = /** @type {const} */ ({
  IMPORT_STATE_RUNNING: "running",
  IMPORT_STATE_SUCCEEDED: "succeeded",
  IMPORT_STATE_FAILED: "failed",
  IMPORT_STATE_CANCELLED: "cancelled",
});

/**
 * @param {TableIndex} status
 * @returns {Job[]}
 */
function indexJobs({ table, index }) {
  /** @type {(verb: string, built: Index) => Job} */
  const job = (verb, { columns, parser, shards, progress }) => {
    const ready = shards.filter(({ state }) => state === "INDEX_STATE_READY").length;
    const detail = `${columns.join(", ")} · ${parser} parser · ${ready} of ${count(shards.length, "shard")} ready`;
    return { title: `${verb} index ${table}/${index.name}`, detail, state: "running", progress };
  };
  return [
    ...(index.state === "INDEX_STATE_READY" ? [] : [job("Build", index)]),
    ...(index.replacement ? [job("Replace", index.replacement)] : []),
  ];
}

/**
 * @param {Import} job
 * @returns {Job}
 */
function importJob({ job_id, state, error, tasks }) {
  /** @param {"rows" | "done_bytes" | "file_bytes"} name */
  const sum = (name) => tasks.reduce((total, task) => total + Number(task[name]), 0);
  const tables = [...new Set(tasks.map(({ table }) => table))];
  const files = [...new Set(tasks.map(({ input }) => input.name))];
  const source = files.length === 1 ? files[0] : count(files.length, "file");
  return {
    title: `Import ${job_id} into ${tables.join(", ")}`,
    detail: `${source} · ${count(sum("rows"), "row")} · ${size(sum("done_bytes"))} of ${size(sum("file_bytes"))} read`,
    state: IMPORT_STATES[state],
    progress: sum("done_bytes") / Math.max(sum("file_bytes"), 1),
    error,
  };
}

/**
 * @param {string} name
 * @param {Shard} shard
 * @returns {Job}
 */
function moveJob(name, { replicas, learners, placement }) {
  const placed = placement.filter((node) => replicas.includes(node));
  const copying = learners.filter((node) => placement.includes(node));
  const steps = [`From ${nodeList(replicas)} to ${nodeList(placement)}`];
  steps.push(`${placed.length} of ${count(placement.length, "replica")} in place`);
  if (copying.length > 0) steps.push(`copying to ${nodeList(copying)}`);
  return { title: `Move ${name}`, detail: steps.join(" · "), state: "running" };
}

/**
 * @param {Cluster} cluster
 * @returns {Job[]}
 */
function clusterJobs({ nodes, shards, catalog }) {
  /** @type {Job[]} */
  const jobs = catalog.moving ? [moveJob("the catalog", catalog)] : [];
  for (const shard of shards) {
    const detail = `It holds ${size(shard.bytes)}, and is joining with a neighbour`;
    if (shard.merging) jobs.push({ title: `Merge shard ${shard.id}`, detail, state: "running" });
    if (shard.moving) jobs.push(moveJob(`shard ${shard.id}`, shard));
  }
  for (const { id, address } of nodes.filter(({ state }) => state === "NODE_STATE_DRAINING")) {
    const left = shards.filter(({ replicas }) => replicas.includes(id)).length;
    const detail = `${address} · ${count(left, "replica")} left to move`;
    jobs.push({ title: `Drain node ${id}`, detail, state: "running" });
  }
  return jobs;
}

/** @param {Job} job */
function jobItem({ title, detail, state, progress, error }) {
  const bar = element(
    "progress",
    progress === undefined ? { ariaLabel: title } : { ariaLabel: title, value: progress },
  );
  const isRunning = state === "running";
  const label = isRunning && progress !== undefined ? percent(progress) : state;
  return element(
    "li",
    "job",
    element("div", "title", element("strong", {}, title), badge(label, TONES[state])),
    element("p", "muted", detail),
    isRunning && bar,
    Boolean(error) && element("p", "problem", error),
  );
}

/** @param {AbortSignal} closed */
export function jobsView(closed) {
  const [troubles, content] = [element("div"), element("div")];
  function draw() {
    fill(troubles, trouble(cluster, indexes, imports));
    const jobs = [
      ...(indexes.value ?? []).flatMap(indexJobs),
      ...(cluster.value ? clusterJobs(cluster.value) : []),
      ...(imports.value?.jobs ?? []).map(importJob).reverse(),
    ];
    /** @type {(title: string, listed: Job[]) => HTMLElement[]} */
    const section = (title, listed) =>
      listed.length === 0 ? [] : [element("h2", {}, title), element("ul", "card", ...listed.map(jobItem))];
    const running = jobs.filter(({ state }) => state === "running");
    const ended = jobs.filter(({ state }) => state !== "running");
    const isIdle = running.length === 0 && [cluster, indexes, imports].every(({ value, error }) => value && !error);
    const advice = "Index builds, imports, merges, moves and draining nodes appear here while they run.";
    fill(
      content,
      isIdle && emptyState("Nothing is running", advice),
      ...section("Running", running),
      ...section("Ended", ended),
    );
  }
  const cluster = new Watched(api.cluster, draw, closed);
  const indexes = new Watched(api.indexes, draw, closed);
  const imports = new Watched(api.imports, draw, closed);
  return element("div", "narrow", element("h1", "unseen", "Jobs"), troubles, content);
}
