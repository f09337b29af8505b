"use strict";
// Finds out which request each of postgres.js's statements belongs to. It writes several requests' statements
// at once, from a timer, so the sending tells nothing. But while it reads an answer, it resolves that
// statement's Query, and we know who ran each Query.
//
// We also rely on how it batches its statements, and recognize its own by their text.

const { promiseHooks } = require("node:v8");
const { wrap } = require("../hooks");
const { isOff } = require("../integration");
const { currentOwner, currentRender, guarded, isRecording } = require("../renders");

/** @typedef {import("../renders").Owner} Owner */

const NAME = "postgres-js";

/** @type {WeakMap<object, Set<Owner>>} those who have run or awaited each Query */
const owners = new WeakMap();
/** @type {WeakSet<object>} the prototype of Query, in each copy of the driver */
const hooked = new WeakSet();
/** @type {any[] | undefined} the Queries that were resolved, while an answer is being read */
let resolved;

/**
 * @param {Buffer} startup the first message of a connection
 * @param {import("../integration").Copy[]} drivers the libraries that sent it, if they are not bundled
 */
function isPostgresJs(startup, drivers) {
  const isNamed = startup.includes("\0application_name\0postgres.js\0");
  return !isOff(NAME) && (isNamed || drivers.some((driver) => driver.integration.name === NAME));
}

/**
 * Finds and hooks the class Query, which the driver does not export. A Query is a promise, so we watch which
 * promises are settled while the driver reads an answer.
 * @param {() => void} read has the driver read the answer to a statement
 */
function hookQueriesSettledBy(read) {
  const stop = promiseHooks.onSettled((/** @type {any} */ promise) => {
    if ("strings" in promise && "executed" in promise && typeof promise.handle === "function") {
      guarded(() => hookQueries(Object.getPrototypeOf(promise)));
    }
  });
  try {
    read();
  } finally {
    stop();
  }
}

/** @param {object} prototype */
function hookQueries(prototype) {
  if (hooked.has(prototype)) return;
  hooked.add(prototype);
  // Every way to run a Query, or to wait for it, calls this.
  wrap(prototype, "handle", function (handle, args) {
    if (isRecording()) guarded(() => noteOwner(this));
    return handle.apply(this, args);
  });
}

/** @param {any} query */
function noteOwner(query) {
  if (!query.executed) {
    owners.set(query, new Set());
    const clues = currentRender()?.clues;
    wrap(query, "resolve", function (resolve, args) {
      clues?.note("statement", query.string ?? query.text, clues.madeAt.get(query));
      resolved?.push(query);
      return resolve.apply(this, args);
    });
  }
  owners.get(query)?.add(currentOwner());
}

/**
 * @param {() => void} read has the driver read the end of one batch's answer, and nothing else
 * @returns {{sql: string, owners: Owner[]} | undefined} the statement that it took this to be the answer to
 */
function whoseAnswer(read) {
  /** @type {any[]} */
  const found = (resolved = []);
  try {
    read();
  } finally {
    resolved = undefined;
  }
  if (found.length !== 1 || isOff(NAME)) return undefined;
  const [query] = found;
  // Version 3 has the first name for its text, and version 4 the second.
  return guarded(() => ({
    sql: query.string ?? query.text,
    owners: [...(owners.get(query) ?? [undefined])],
  }));
}

/** @type {import("../integration").Integration} */
const integration = {
  name: NAME,
  library: { name: "postgres", oldest: "3.4", newest: "4" },
  patches: "`handle` and `resolve`, of its queries",
  without: {
    says: "A page that is rendered while it runs a statement is not stored",
    charge: (log, why) => log.refuse("unfit-library", why),
  },
};

module.exports = { hookQueriesSettledBy, integration, isPostgresJs, whoseAnswer };
