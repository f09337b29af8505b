"use strict";
// Next.js's caches, which would hide a render's statements. A recorded render misses them all, and what it
// makes replaces their entries, so that a request that goes past the proxy gets nothing older.
// We wrap the `get` and `set` of its cache handlers, be they Next's own or the site's.

const { randomBytes } = require("node:crypto");
const { wrap } = require("../../hooks");
const { charged, currentRender } = require("../../renders");

/** @typedef {import("../../log").RenderLog} RenderLog */

const USE_CACHE_HANDLERS = Symbol.for("@next/cache-handlers-map");
// Where a render keeps the results of "use cache" that its shell was made from. Versions differ in the name.
const RESUME_CACHES = ["resumeDataCache", "prerenderResumeDataCache", "renderResumeDataCache"];
const MIN_ID_LENGTH = 6;

/** @type {WeakSet<object>} the handlers and maps that have our hooks */
const hooked = new WeakSet();
/** @type {WeakMap<object, {own: string, shared: string}>} the ids in the keys of "use cache", by work store */
const ids = new WeakMap();
/** @type {WeakMap<RenderLog, Set<string>>} the keys that a later render has written */
const outdated = new WeakMap();
/** @type {WeakMap<RenderLog, Set<string>>} the keys of the results that it has put in a resume cache */
const workedOut = new WeakMap();

/** @type {import("node:async_hooks").AsyncLocalStorage<any>} Next's state of each render */
let workStores;

/** @param {object} thing */
const isNew = (thing) => !hooked.has(thing) && Boolean(hooked.add(thing));

/**
 * The cache of prerendered pages, of unstable_cache and of fetch.
 * @param {any} owner a prototype, whose method makes one for each request
 */
function hookIncrementalCaches(owner) {
  wrap(owner, "getIncrementalCache", async function (getCache, args) {
    const cache = await getCache.apply(this, args);
    // Hook it for every request, recorded or not: the Pages Router uses the cache of the latest one.
    if (cache?.cacheHandler && isNew(cache.cacheHandler)) hookIncrementalHandler(cache.cacheHandler);
    return cache;
  });
}

/** @param {object} handler */
function hookIncrementalHandler(handler) {
  wrap(handler, "get", function (get, args) {
    return currentRender() ? Promise.resolve(null) : get.apply(this, args);
  });
  wrap(handler, "set", function (set, args) {
    return claim(currentRender(), args[0]) ? set.apply(this, args) : Promise.resolve();
  });
}

/**
 * Says whether the render may write this entry. It may not if one that began later has done so,
 * since a commit may have come between the two.
 * @param {RenderLog | undefined} log
 * @param {string} key
 */
function claim(log, key) {
  if (!log) return true;
  if (outdated.get(log)?.has(key)) return false;
  const inFlight = charged(undefined); // the oldest first
  for (const earlier of inFlight.slice(0, Math.max(inFlight.indexOf(log), 0))) {
    outdated.set(earlier, (outdated.get(earlier) ?? new Set()).add(key));
  }
  return true;
}

/**
 * Keeps a recorded render from sharing a "use cache" call with another request. Next.js joins calls that have
 * the same key before it asks any handler. A key holds the deployment's id, so the render gets an id of its
 * own.
 * @param {any} work the render's work store
 */
function isolateUseCache(work) {
  if (ids.has(work)) return;
  const shared = String(work.deploymentId || work.buildId);
  const length = Math.max(shared.length, MIN_ID_LENGTH); // some keys state their own length
  const own = randomBytes(length).toString("base64url").slice(0, length);
  ids.set(work, { own, shared });
  work.deploymentId = own;
  work.durableUseCacheEntries = false; // their keys hold no id
  for (const handler of Reflect.get(globalThis, USE_CACHE_HANDLERS)?.values() ?? []) {
    if (isNew(handler)) hookUseCacheHandler(handler);
  }
}

/**
 * The key that other requests have for the same call.
 * @param {string} key
 */
function sharedKey(key) {
  const id = ids.get(workStores.getStore());
  return id ? key.replace(id.own, () => id.shared) : key;
}

/** @param {object} handler */
function hookUseCacheHandler(handler) {
  wrap(handler, "get", function (get, args) {
    const log = currentRender();
    if (!log) return get.apply(this, args);
    const mayJoinOthers = workStores.getStore()?.pendingCacheInvocations && sharedKey(args[0]) === args[0];
    if (mayJoinOthers) log.refuse("prerendered", '"use cache" shares its calls between requests');
    return Promise.resolve(undefined);
  });
  wrap(handler, "set", async function (set, [ownKey, pendingEntry]) {
    const [log, key] = [currentRender(), sharedKey(ownKey)];
    if (log) await pendingEntry;
    if (claim(log, key)) await set.call(this, key, pendingEntry);
  });
}

/**
 * Stores a recorded render's "use cache" results under their shared keys. Other requests resume from the
 * shell that it leaves, and must find them.
 * @param {any} store of a request or of a prerender
 */
function shareResumeCache(store) {
  for (const name of RESUME_CACHES) {
    for (const results of [store[name]?.cache, store[name]?.fetch]) {
      if (results && isNew(results)) hookResults(results);
    }
  }
}

/**
 * A recorded render finds only the results of calls that it has made itself. A shell that it has kept may
 * hold others, from the build, and they would hide their statements.
 * @param {object} results a map, by the key of each call
 */
function hookResults(results) {
  wrap(results, "set", function (set, [ownKey, result]) {
    const [log, key] = [currentRender(), sharedKey(ownKey)];
    if (log) workedOut.set(log, (workedOut.get(log) ?? new Set()).add(key));
    return set.call(this, key, result);
  });
  for (const method of ["get", "has"]) {
    wrap(results, method, function (find, [ownKey]) {
      const [log, key] = [currentRender(), sharedKey(ownKey)];
      if (log && !workedOut.get(log)?.has(key)) return undefined;
      return find.call(this, key);
    });
  }
}

/** @param {any} storage */
function setWorkStores(storage) {
  workStores = storage;
}

module.exports = { hookIncrementalCaches, isolateUseCache, setWorkStores, shareResumeCache };
