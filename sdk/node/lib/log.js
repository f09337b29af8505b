"use strict";
// What one render read. Its JSON is described in docs/agents.md.

/** @typedef {{sql: string, at: number, arguments?: unknown[], uncommitted?: boolean}} Query */

const MAX_BYTES = 1_000_000;
const MAX_NAMES = 100; // of cookies, and of headers
const QUERY_BYTES = 60; // that each takes beside its text and its values

// Next.js replaces Date.now, and gives up a prerender in which anything calls that.
const milliseconds = Date.now;
const now = () => milliseconds() / 1000;

/** The names that a render looked up. `null` once it may have seen them all. */
class Names {
  /** @type {Set<string> | null} */
  read = new Set();

  /** @param {unknown} name */
  add(name) {
    if (typeof name !== "string" || !/^[!-~]{1,200}$/.test(name)) this.addAll();
    else if (this.read && this.read.add(name).size > MAX_NAMES) this.addAll();
  }

  addAll() {
    this.read = null;
  }

  toJSON() {
    return this.read && [...this.read];
  }
}

class RenderLog {
  began = now();
  /** @type {Query[]} */
  queries = [];
  /** @type {Set<import("./probe").Probe>} */
  probes = new Set();
  /** @type {Record<string, string>} */
  refusals = {};
  /** @type {Record<string, string>} */
  doubts = {};
  expires = Infinity;
  headers = new Names();
  cookies = new Names();
  addressReads = 0;
  prefetch = false;
  #bytes = 0;

  /** @param {string} reason */
  refuse(reason, detail = "") {
    this.refusals[reason] ??= detail.slice(0, 200);
  }

  /** @param {string} reason */
  doubt(reason, detail = "") {
    this.doubts[reason] ??= detail.slice(0, 200);
  }

  /**
   * @param {Query} query
   * @param {number} bytes
   */
  add(query, bytes) {
    this.#bytes += bytes + QUERY_BYTES;
    if (this.#bytes <= MAX_BYTES) this.queries.push(query);
    else this.#overflow();
  }

  /** The request was handed, whole, to code that we cannot watch. */
  readEverything() {
    this.headers.addAll();
    this.cookies.addAll();
  }

  /** @returns {Buffer} */
  encode() {
    const { began, queries, refusals, doubts, expires, headers, cookies, prefetch } = this;
    if ([...this.probes].some((probe) => probe.failed))
      this.refuse("error", "a connection could not be checked");
    const connections = [...this.probes].flatMap((probe) => probe.viewFor(this) ?? []);
    const request = {
      headers,
      cookies,
      address: this.addressReads > 0,
      address_copied: !headers.read,
      prefetch,
    };
    const encoded = Buffer.from(
      JSON.stringify({ began, ended: now(), queries, connections, refusals, doubts, expires, ...request }),
    );
    if (encoded.length <= MAX_BYTES) return encoded;
    this.#overflow();
    this.probes.clear();
    return this.encode();
  }

  #overflow() {
    this.queries = [];
    this.#bytes = Infinity;
    this.refuse("untracked-sql", "more than 1 MB of statements");
  }
}

module.exports = { RenderLog, now };
