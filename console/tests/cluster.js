// Real nodes on loopback, in a temporary folder.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

export const WAIT_MAX_MS = 30_000;
const POLL_MS = 25;
const BINARY = process.env.CONCORD_BINARY ?? "concord";

/**
 * Repeats a check until it no longer throws.
 * @param {() => Promise<unknown>} check
 */
export async function eventually(check) {
  const deadline = Date.now() + WAIT_MAX_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await pause(POLL_MS);
    }
  }
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return port;
}

export class Cluster {
  folder = mkdtempSync(join(tmpdir(), "concord-console-"));
  /**
   * In the order of their ids.
   * @type {{ address: string, process: import("node:child_process").ChildProcess }[]}
   */
  nodes = [];
  /** Without the caller's settings, which might name another cluster. */
  #environment = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("CONCORD_")));
  /** @type {Record<string, string>} */
  #clientSettings = {};
  /** @type {string[]} */
  #tlsFlags = [];

  constructor() {
    // Nodes must not outlive a test run that is interrupted.
    process.on("exit", () => this.#kill());
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
  }

  /** The first node's. */
  get origin() {
    return `${this.#tlsFlags.length > 0 ? "https" : "http"}://${this.nodes[0]?.address}`;
  }

  /**
   * Runs a client command, and returns what it printed.
   * @param {string[]} words
   */
  async run(...words) {
    const env = { ...this.#environment, ...this.#clientSettings };
    return (await promisify(execFile)(BINARY, words, { env, timeout: 2 * WAIT_MAX_MS })).stdout;
  }

  /** Makes certificates for the nodes that start after this, and returns the root token. */
  async secure() {
    const folder = join(this.folder, "certificates");
    await this.run("certs", folder, "--hosts", "127.0.0.1");
    const token = readFileSync(join(folder, "root.token"), "utf8").trim();
    this.#tlsFlags = ["--tls", join(folder, "127.0.0.1")];
    Object.assign(this.#clientSettings, { CONCORD_CA: join(folder, "ca.pem"), CONCORD_TOKEN: token });
    return token;
  }

  /** Starts a node, which joins the first if there is one, and waits until it listens. */
  async start() {
    const port = await freePort();
    const [address, data] = [`127.0.0.1:${port}`, join(this.folder, String(this.nodes.length + 1))];
    const joining = this.nodes[0] ? ["--join", this.nodes[0].address] : [];
    const log = openSync(`${data}.log`, "w");
    const words = ["node", "--data", data, "--listen", address, ...joining, ...this.#tlsFlags];
    const child = spawn(BINARY, words, { env: this.#environment, stdio: ["ignore", log, log] });
    closeSync(log);
    await once(child, "spawn");
    this.nodes.push({ address, process: child });
    this.#clientSettings.CONCORD_ADDR ??= address;
    const listens = async () => {
      const socket = connect(port, "127.0.0.1");
      await once(socket, "connect").finally(() => socket.destroy());
    };
    await eventually(listens).catch(() => {
      throw new Error(`the node does not listen:\n${readFileSync(`${data}.log`, "utf8")}`);
    });
  }

  /** Adds a node, and waits until it has its id and the cluster is settled. */
  async grow() {
    await this.start();
    await this.run("cluster", "status", "--wait", "--nodes", String(this.nodes.length));
  }

  /**
   * @param {string} table
   * @param {string[]} lines JSON, as text because `JSON.stringify` cannot write every 64-bit key.
   */
  async load(table, lines) {
    const file = join(this.folder, `${table}.jsonl`);
    writeFileSync(file, lines.join("\n"));
    await this.run("load", table, file);
  }

  #kill() {
    return this.nodes.filter((node) => node.process.kill("SIGKILL"));
  }

  async stop() {
    await Promise.all(this.#kill().map((node) => once(node.process, "exit")));
    rmSync(this.folder, { recursive: true, force: true });
  }
}
