"use strict";
// Statements whose sender is not known. Every render in flight is charged with them, until the driver shows
// whose they were. If it never does, a page is dropped more often than it needs to be, and is never stale.

const { hookQueriesSettledBy, whoseAnswer } = require("./integrations/postgres-js");
const { charged } = require("./renders");

/** @typedef {{query: import("./log").Query, bytes: number}} Entry */

/** Those of one batch that postgres.js has sent. */
class Unclaimed {
  /** @type {Entry[]} */
  #unanswered = [];
  /** @type {Entry[]} */
  #charged = [];
  #renders;

  /** @param {import("./log").RenderLog[]} renders those that were in flight when it was sent */
  constructor(renders) {
    this.#renders = renders;
  }

  /**
   * Adds a statement. A plain read is charged only when it is answered, since no render can use it sooner.
   * @param {Entry} entry
   * @param {boolean} isPlainRead
   */
  add(entry, isPlainRead) {
    this.#unanswered.push(entry);
    if (!isPlainRead) this.charge();
  }

  /** Call it before the driver gets any part of the answer. */
  charge() {
    for (const entry of this.#unanswered) {
      for (const log of this.#renders) log.add(entry.query, entry.bytes);
      this.#charged.push(entry);
    }
    this.#unanswered.length = 0;
  }

  /**
   * @param {() => void} read has the driver read the end of the answer
   * @param {boolean} isFirst on its connection, so that this copy of the driver may be new to us
   */
  settle(read, isFirst) {
    const answered = whoseAnswer(isFirst ? () => hookQueriesSettledBy(read) : read);
    if (!answered) return;
    const users = answered.owners.flatMap(charged);
    for (const { query, bytes } of this.#charged) {
      if (query.sql !== answered.sql) continue;
      for (const log of this.#renders) if (!users.includes(log)) log.takeBack(query, bytes);
    }
  }
}

module.exports = { Unclaimed };
