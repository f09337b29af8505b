"use strict";
// Static, regenerated (ISR) and partly prerendered pages. A recorded request has Next.js prerender its page
// again, as on-demand revalidation does, so the log has the page's statements and Next's own copy is renewed.

const { wrap } = require("../../hooks");
const { currentRender, runFor } = require("../../renders");
const { hookIncrementalCaches } = require("./caches");
const { Trial, noteMadeHere } = require("./trials");

/** @typedef {import("../../log").RenderLog} RenderLog */
/**
 * @typedef {object} Asking
 * @property {RenderLog} log
 * @property {any} request
 * @property {import("node:http").ServerResponse} response
 * @property {any} prepared what Next.js made of the request
 */
/** @typedef {{isStale?: boolean | -1, revalidateAfter?: number | false}} Copy an entry of Next's cache */
/** @typedef {{hasResolved: boolean, previousCacheEntry: Copy | null}} State */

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
      key,
      (state) => asInTheBuild(asking, () => generate(state)),
      (make, changes) => alone.get(key, make, { ...context, incrementalCache, ...changes }),
    );
  };
  return Object.assign(Object.create(alone), { get });
}

/**
 * Answers with a new prerender, or else with the copy that Next.js has.
 * @param {Asking} asking
 * @param {string} key
 * @param {(state: object) => Promise<any>} generate makes the page
 * @param {(generate: Function, changes?: object) => Promise<unknown>} ask the response cache for it
 */
async function prerender(asking, key, generate, ask) {
  const { log, response } = asking;
  const restoreHead = rememberHead(response); // a prerender sets its status and some headers there
  let isOwn = false;
  /** @type {Copy | undefined} */
  let kept;

  /** @param {State} state */
  const generateOwn = async (state) => {
    isOwn = !state.hasResolved; // otherwise the old copy has been sent
    const copy = state.previousCacheEntry;
    const entry = copy ? await regenerate(asking, key, copy, () => generate(state)) : await generate(state);
    if (entry) noteMadeHere(key);
    else kept = copy ?? undefined;
    return entry;
  };

  const entry = await ask(generateOwn);
  if (isOwn) prerendered.add(log);
  else log.refuse("prerendered", "Next.js answered with a copy that it had");
  if (!kept || !isOwn || response.headersSent) return entry;

  restoreHead();
  if (kept.revalidateAfter) log.expires = Math.min(log.expires, kept.revalidateAfter / 1000);
  // Answer with this very copy: another request may since have left one that is made from rows.
  const incrementalCache = { get: async () => ({ ...kept, isStale: false }) };
  return ask(generate, { isOnDemandRevalidate: false, incrementalCache });
}

/**
 * Prerenders a page of which Next.js has a copy.
 * @param {Asking} asking
 * @param {string} key
 * @param {Copy} copy
 * @param {() => Promise<any>} generate
 * @returns {Promise<unknown>} null if the copy stays. Next.js then writes nothing
 */
async function regenerate({ log, prepared }, key, copy, generate) {
  const isDue = copy.isStale || prepared.isOnDemandRevalidate; // Next.js would replace it without us too
  log.trial = isDue ? undefined : new Trial(log);
  try {
    const entry = await generate();
    if (entry?.error) throw entry.error;
    return log.trial?.keepsCopy(key) ? null : entry;
  } catch (error) {
    // Next.js goes on serving its last good copy when a regeneration fails, and so it does here.
    console.error(error);
    log.refuse("error", "the page could not be prerendered again");
    return null;
  } finally {
    log.trial = undefined;
  }
}

/**
 * @param {import("node:http").ServerResponse} response
 * @returns {() => void} which gives it back the status and the headers that it has now
 */
function rememberHead(response) {
  const { statusCode } = response;
  const headers = structuredClone(response.getHeaders()); // Node appends to a header's list in place
  return () => {
    response.statusCode = statusCode;
    for (const name of response.getHeaderNames()) {
      const value = headers[name];
      if (value === undefined) response.removeHeader(name);
      else response.setHeader(name, value);
    }
  };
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
