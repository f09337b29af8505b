"use strict";
// Static, regenerated (ISR) and partly prerendered pages. A recorded request has Next.js prerender its page
// again, as on-demand revalidation does, so the log has the page's statements and Next's own copy is renewed.

const { wrap } = require("../../hooks");
const { currentRender, runFor } = require("../../renders");
const { hookIncrementalCaches } = require("./caches");

/** @typedef {import("../../log").RenderLog} RenderLog */
/**
 * @typedef {object} Asking
 * @property {RenderLog} log
 * @property {any} request
 * @property {{statusCode: number}} response
 * @property {any} prepared what Next.js made of the request
 */

/** @type {WeakSet<RenderLog>} the renders that have made a prerender of their own */
const prerendered = new WeakSet();
/** @type {WeakMap<RenderLog, Asking>} */
const askings = new WeakMap();

/** @param {any} prototype of a kind of route */
function hookPrerenders(prototype) {
  hookIncrementalCaches(prototype);
  wrap(prototype, "prepare", async function (prepare, args) {
    const prepared = await prepare.apply(this, args);
    const log = currentRender();
    if (!log || !prepared || prepared.isDraftMode) return prepared;
    const [request, response] = args;
    askings.set(log, { log, request, response, prepared });
    return { ...prepared, isOnDemandRevalidate: true, revalidateOnlyGenerated: false };
  });
  wrap(prototype, "getResponseCache", function (getCache, args) {
    const shared = getCache.apply(this, args);
    const log = currentRender();
    const asking = log && askings.get(log);
    return asking ? ownResponseCache(shared, asking) : shared;
  });
}

/**
 * A copy of the response cache that shares no pending work. Next.js makes all the requests for a path wait
 * for one prerender, and only one log would then hold its statements.
 * @param {any} shared
 * @param {Asking} asking
 */
function ownResponseCache(shared, asking) {
  const alone = Object.create(shared);
  for (const [name, part] of Object.entries(shared)) {
    const isBatcher = part?.pending instanceof Map;
    if (isBatcher) alone[name] = Object.assign(Object.create(part), { pending: new Map() });
  }
  /** @type {(key: string | null, generate: Function, context: any) => Promise<unknown>} */
  const get = (key, generate, context) => {
    if (!key) return alone.get(key, generate, context); // a dynamic render
    // Whether Next.js has a copy decides whether it admits the path, so this one look must not miss.
    const cache = context.incrementalCache;
    const incrementalCache = {
      get: (/** @type {unknown[]} */ ...args) => runFor(undefined, () => cache.get(...args)),
      set: (/** @type {unknown[]} */ ...args) => cache.set(...args),
    };
    if (!context.isOnDemandRevalidate) {
      asking.log.refuse("prerendered", "it is the stand-in for a page that has yet to be made");
      return alone.get(key, generate, { ...context, incrementalCache });
    }
    return prerender(
      asking,
      (state) => asInTheBuild(asking, () => generate(state)),
      (make, changes) => alone.get(key, make, { ...context, incrementalCache, ...changes }),
    );
  };
  return Object.assign(Object.create(alone), { get });
}

/**
 * @param {Asking} asking
 * @param {(state: object) => Promise<any>} generate makes the page
 * @param {(generate: Function, changes?: object) => Promise<unknown>} ask the response cache for it
 */
async function prerender({ log, response }, generate, ask) {
  const { statusCode } = response;
  let isOwn = false;
  let hasFailed = false;

  /** @param {{hasResolved: boolean, previousCacheEntry: unknown}} state */
  const generateOwn = async (state) => {
    isOwn = !state.hasResolved; // otherwise the old copy has been sent
    if (!state.previousCacheEntry) return generate(state);
    try {
      const entry = await generate(state);
      if (entry?.error) throw entry.error;
      return entry;
    } catch (error) {
      console.error(error);
      hasFailed = true;
      return null;
    }
  };

  const entry = await ask(generateOwn);
  if (hasFailed) {
    // Next.js goes on serving its last good copy when a regeneration fails, and so it does here.
    log.refuse("error", "the page could not be prerendered again");
    response.statusCode = statusCode; // some versions have made it 500
    return ask(generate, { isOnDemandRevalidate: false, isPrefetch: true }); // a prefetch starts no retry
  }
  if (isOwn) prerendered.add(log);
  else log.refuse("prerendered", "Next.js answered with a copy that it had");
  return entry;
}

/**
 * Runs a prerender with the visitor's query and headers taken out of the request. Next.js writes the
 * request's URL and its CSP nonce into a prerender, which then goes to everyone.
 * @param {Asking} asking
 * @param {() => Promise<unknown>} generate
 */
async function asInTheBuild({ request, prepared }, generate) {
  const { url, headers } = request;
  const query = { ...prepared.query };
  request.url = plainPath(url, prepared);
  request.headers = { host: headers.host };
  for (const name of Object.keys(query)) delete prepared.query[name];
  try {
    return await generate();
  } finally {
    Object.assign(request, { url, headers });
    Object.assign(prepared.query, query);
  }
}

/**
 * The path to prerender under. A page that the build made keeps its own, whatever was rewritten to it.
 * @param {string} url
 * @param {any} prepared
 */
function plainPath(url, { prerenderManifest, resolvedPathname, encodedResolvedPathname }) {
  const [asked] = url.split("?");
  if (!Object.hasOwn(prerenderManifest.routes, resolvedPathname)) return asked;
  const built = encodedResolvedPathname ?? encodeURI(resolvedPathname);
  return asked.endsWith("/") && !built.endsWith("/") ? `${built}/` : built;
}

module.exports = { hookPrerenders, prerendered };
