"use strict";
// Which query parameters a render looks up in Node's own request. Only Express's `req.query` shows their
// names. Whoever gets the query as text may read any.

const { chargeAbsentReaders } = require("./integration");
const { ALL } = require("./lookups");
const { guarded } = require("./renders");
const {
  caller,
  isBystander,
  isSite,
  outOfReach,
  reader,
  watchAssignments,
  watchProperty,
  watchedObject,
} = require("./watching");

/** @typedef {import("./log").RenderLog} RenderLog */

// Express routes by the path alone.
const ROUTER = /\/node_modules\/(?:express\/lib\/)?router\/index\.js$/;
// parseurl leaves its result on the request, where we watch the parts that hold the query.
const PARSEURL = /\/node_modules\/parseurl\/index\.js$/;
const WITH_QUERY = ["href", "path", "search", "query"];
const EXPRESS_4_QUERY = /\/node_modules\/express\/lib\/middleware\/query\.js$/;
const EXPRESS_REQUEST = /\/node_modules\/express\/lib\/request\.js$/;
// Once Next's router has the request, the site sees the URL only through Next.js, where we watch it cheaply.
const NEXT_ROUTER = /\/next\/dist\/server\/lib\/router-/;

/** @type {WeakMap<object, RenderLog>} by request */
const logs = new WeakMap();

/**
 * @param {object} request which may not be recorded
 * @param {unknown} query
 */
function watchedQueryOf(request, query) {
  const log = logs.get(request);
  return log ? watchedQuery(request, query, log) : query;
}

/**
 * @param {any} request
 * @param {RenderLog} log
 */
function watchQuery(request, log) {
  logs.set(request, log);
  let isRouted = false;
  let isWithNext = false;

  /** @type {(name: string, getter: Function) => void} */
  const note = (name, getter) => {
    guarded(() => chargeAbsentReaders(log, getter));
    if (outOfReach.has(log) || log.lookups.parameters.has(ALL)) return;
    if (name === "url" && isWithNext) return;
    const file = caller(getter);
    if (NEXT_ROUTER.test(file)) {
      isWithNext = true;
    } else if (PARSEURL.test(file) || ROUTER.test(file)) {
      if (!isRouted) guarded(watchRoutersCopies);
    } else if (name === "query" && EXPRESS_4_QUERY.test(file)) {
      guarded(() => watchAssignments(request, "query", (query) => watchedQuery(request, query, log)));
    } else if (name === "query" && EXPRESS_REQUEST.test(file)) {
      return; // its integration watches what it makes of the text
    } else if (isSite(reader(getter, file))) {
      log.lookups.parameters.addAll();
    }
  };

  // This waits until a router reads the URL, since a site with none must not find these properties.
  const watchRoutersCopies = () => {
    isRouted = true;
    watchProperty(request, "originalUrl", note);
    for (const property of ["_parsedUrl", "_parsedOriginalUrl"]) {
      watchAssignments(request, property, (parsed) => {
        for (const part of WITH_QUERY) watchProperty(parsed, part, note);
        return parsed;
      });
    }
  };

  watchProperty(request, "url", note);
}

/**
 * @param {any} request
 * @param {unknown} query
 * @param {RenderLog} log
 */
function watchedQuery(request, query, log) {
  const hasOwnParser = typeof request.app?.get("query parser") === "function";
  if (!hasOwnParser) return watchedObject(query, log.lookups.parameters, isBystander);
  log.lookups.parameters.addAll();
  return query;
}

module.exports = { EXPRESS_REQUEST, watchQuery, watchedQueryOf };
