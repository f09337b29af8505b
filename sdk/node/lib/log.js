"use strict";
// What one render read. Its JSON is described in docs/agents.md.

const { Lookups } = require("./lookups");

/** @typedef {{sql: string, at: number, arguments?: unknown[], uncommitted?: boolean}} Query */

const MAX_BYTES = 1_000_000;
const QUERY_BYTES = 60; // that each takes beside its text and its values

// Next.js replaces Date.now, and gives up a prerender in which anything calls that.
const milliseconds = Date.now;
const now = () => milliseconds() / 1000;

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
  lookups = new Lookups();
  prefetch = false;
  unfit = ""; // why the framework that serves it is not watched
  #bytes = 0;

  /** @param {string} reason */
  refuse(reason, detail = "") {
    this.refusals[reason] ??= detail.slice(0, 200);
  }

  /**
   * The render may have looked up anything, so not even a route with `reads` can store its page.
   * @param {string} why
   */
  refuseFramework(why) {
    this.unfit = why;
    this.refuse("unfit-library", why);
    this.lookups.addUnwatched();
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

  /**
   * @param {boolean} takesReports whether the proxy does
   * @returns {Buffer}
   */
  encode(takesReports) {
    const { began, queries, refusals, doubts, expires, lookups, prefetch } = this;
    if ([...this.probes].some((probe) => probe.failed))
      this.refuse("error", "a connection could not be checked");
    const connections = [...this.probes].flatMap((probe) => probe.viewFor(this) ?? []);
    const request = { ...(takesReports ? lookups.toJSON() : lookups.withNulls()), prefetch };
    const encoded = Buffer.from(
      JSON.stringify({ began, ended: now(), queries, connections, refusals, doubts, expires, ...request }),
    );
    if (encoded.length <= MAX_BYTES) return encoded;
    this.#overflow();
    this.probes.clear();
    return this.encode(takesReports);
  }

  #overflow() {
    this.queries = [];
    this.#bytes = Infinity;
    this.refuse("untracked-sql", "more than 1 MB of statements");
  }
}

module.exports = { RenderLog, now };
