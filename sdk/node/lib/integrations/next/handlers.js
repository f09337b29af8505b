"use strict";
// What Next.js runs beside pages: the `has` rules of its configuration, middleware and route handlers.

const { AsyncLocalStorage } = require("node:async_hooks");
const { beforeUse, followCopies, stopFollowing, watchSearchParams } = require("../../fetch-api");
const { wrap, wrapExport } = require("../../hooks");
const { currentRender, guarded } = require("../../renders");
const { replaceResult, watchCookies, watchRequestStore } = require("./store");

/** @typedef {import("../../log").RenderLog} RenderLog */

/** @type {WeakSet<RenderLog>} the renders whose latest handler got a request that we watch */
const watched = new WeakSet();

/**
 * @param {unknown} _
 * @param {import("node:module")} module
 */
function hookConditions(_, module) {
  wrapExport(module, "matchHas", function (matchHas, args) {
    const [, , has, missing] = args;
    const log = currentRender();
    if (log) guarded(() => noteConditions(log, [...(has ?? []), ...(missing ?? [])]));
    return matchHas.apply(this, args);
  });
}

/**
 * @param {unknown} _
 * @param {import("node:module")} module
 */
function hookSandbox(_, module) {
  wrapExport(module, "getModuleContext", async function (getModuleContext, args) {
    const sandbox = await getModuleContext.apply(this, args);
    guarded(() => hookEdgeRuntime(sandbox.runtime.context));
    return sandbox;
  });
}

/**
 * @param {RenderLog} log
 * @param {Array<{type: string, key: string}>} conditions
 */
function noteConditions({ lookups }, conditions) {
  for (const { type, key } of conditions) {
    if (type === "header") lookups.addHeader(key);
    if (type === "cookie") lookups.cookies.add(key);
    if (type === "query") lookups.parameters.add(key);
  }
}

/**
 * The Edge runtime has its own copy of Next.js, which makes its stores from this global.
 * @param {any} realm
 */
function hookEdgeRuntime(realm) {
  if (realm.AsyncLocalStorage !== AsyncLocalStorage) return;
  realm.AsyncLocalStorage = class extends realm.AsyncLocalStorage {};
  wrap(realm.AsyncLocalStorage.prototype, "run", function (run, args) {
    const [store, , request] = args;
    const log = currentRender();
    if (log && store?.type === "request") {
      guarded(() => {
        watchRequestStore(log, store);
        watchHandler(log, request, realm);
      });
    }
    return run.apply(this, args);
  });
}

/** @param {unknown} server */
function hookMiddleware(server) {
  wrap(server, "runMiddleware", function (runMiddleware, args) {
    const log = currentRender();
    const result = runMiddleware.apply(this, args);
    if (!log) return result;
    return result.then((/** @type {any} */ outcome) => {
      guarded(() => noteMiddlewareEnded(log, outcome.response?.headers));
      return outcome;
    });
  });
}

/**
 * @param {RenderLog} log
 * @param {Headers | undefined} headers of its response
 */
function noteMiddlewareEnded(log, headers) {
  if (!watched.has(log)) log.lookups.addUnwatched();
  const isAnswered = headers && !headers.has("x-middleware-next") && !headers.has("x-middleware-rewrite");
  if (isAnswered) return;
  watched.delete(log);
  stopFollowing(log);
}

/**
 * Next.js calls middleware and route handlers as `storage.run(store, handler, request)`.
 * @param {RenderLog} log
 * @param {any} request the third argument, which other callers use for other things
 * @param {import("../../fetch-api").Realm} realm
 */
function watchHandler(log, request, realm = globalThis) {
  if (!(request instanceof realm.Request) || !("nextUrl" in request)) return;
  stopFollowing(log);
  const via = request.headers.get("via");
  if (!via) log.lookups.addUnwatched(); // we could not tell its headers from any others
  const useWholeQuery = () => log.lookups.parameters.addAll();
  beforeUse(request, "url", useWholeQuery);
  replaceResult(log, request, "cookies", (jar) => watchCookies(log, jar));
  replaceResult(log, request, "nextUrl", (url) => {
    for (const property of ["href", "search"]) beforeUse(url, property, useWholeQuery);
    watchSearchParams(url.searchParams, () => [log]);
    return url;
  });
  followCopies(log, via, realm);
  watched.add(log);
}

module.exports = { hookConditions, hookMiddleware, hookSandbox, watchHandler, watched };
