"use strict";
// Next.js: its caches, the request as it shows it to the site, and the errors that it turns into a 200.

const { onLoad, wrap } = require("./hooks");
const { noteBuild } = require("./release");
const { chargeForGood, currentRender, guarded } = require("./renders");
const { noteHeader, outOfReach, watchJar } = require("./request");

/** @typedef {import("./log").RenderLog} RenderLog */

const PRERENDERED = ["x-nextjs-cache", "x-nextjs-prerender", "x-nextjs-postponed"];
const PREVIEW_COOKIES = ["__prerender_bypass", "__next_preview_data"];
// The proxy has the same words. It gives one page to all whose User-Agent holds none of them.
const CRAWLER =
  /bot|spider|slurp|google|lighthouse|yandex|sogou|tumblr|vkshare|preview|archiver|facebook|whatsapp|yeti/i;
const PLAIN_NAME = /^(?:[\w -]|\[\\w-\]\+?)+$/; // text, or the `[\w-]` of Next's own list

/** @type {WeakSet<object>} the stores and prototypes that have our hooks */
const hooked = new WeakSet();
/** @type {WeakSet<RenderLog>} the renders that Next has handled */
const handled = new WeakSet();
/** @type {WeakSet<RenderLog>} those of the App Router's pages */
const appPages = new WeakSet();
/** @type {WeakSet<RenderLog>} those in which the site saw the request only through our hooks */
const watched = new WeakSet();

/** @type {import("node:async_hooks").AsyncLocalStorage<{isDraftMode: boolean}>} */
let workStores;

/** @param {object} thing */
const isNew = (thing) => !hooked.has(thing) && Boolean(hooked.add(thing));

/**
 * Calls `hook` before the method, during a render.
 * @param {unknown} owner
 * @param {string} name
 * @param {(log: RenderLog, ...args: any[]) => void} hook
 */
function before(owner, name, hook) {
  wrap(owner, name, function (original, args) {
    const log = currentRender();
    if (log) guarded(() => hook(log, ...args));
    return original.apply(this, args);
  });
}

function hookNext() {
  onLoad("Next.js", /\/next\/dist\/server\/next-server\.js$/, ({ default: Server }) =>
    hookServer(Server.prototype),
  );
  onLoad(
    "Next.js",
    /\/next\/dist\/compiled\/next-server\/(?:app-page|pages(?!-api))[\w-]*\.runtime\.prod\.js$/,
    hookPages,
  );
  onLoad("Next.js", /\/next\/dist\/compiled\/next-server\/pages-api[\w-]*\.runtime\.prod\.js$/, (runtime) =>
    before(runtime.PagesAPIRouteModule.prototype, "render", (log) => outOfReach.delete(log)),
  );
  onLoad("Next.js", /\/next\/dist\/server\/app-render\/work-async-storage\.external\.js$/, (storage) => {
    workStores = storage.workAsyncStorage;
  });
  onLoad("Next.js", /\/next\/dist\/server\/app-render\/work-unit-async-storage\.external\.js$/, (storage) =>
    before(storage.workUnitAsyncStorage, "run", (log, store) => {
      if (store?.type !== "request") return; // a prerender goes on as it would have
      if (isNew(store)) watchRequestStore(log, store);
      // In draft mode, unstable_cache, "use cache" and fetch neither read nor fill Next's data cache.
      // The site's own draftMode() asks the request's store, so it is still told that the mode is off.
      const work = workStores.getStore();
      if (work) work.isDraftMode = true;
      if (work && appPages.has(log)) watched.add(log);
    }),
  );
}

/** @param {unknown} server */
function hookServer(server) {
  let crawlersAreKnown = false;
  wrap(server, "getBuildId", function (getBuildId, args) {
    crawlersAreKnown = namesOnlyCrawlers(String(this.nextConfig?.htmlLimitedBots));
    return noteBuild(getBuildId.apply(this, args));
  });
  before(server, "handleRequest", (log) => outOfReach.add(log)); // until the Pages Router hands it over
  before(server, "runMiddleware", (log) => log.readEverything());
  // Next reads these itself. A crawler, for one, gets a page that is not streamed.
  chargeForGood((log) => {
    handled.add(log);
    if (!crawlersAreKnown) log.headers.add("user-agent");
    for (const name of PREVIEW_COOKIES) log.cookies.add(name);
  });
}

/**
 * Whether all that the pattern matches holds one of CRAWLER's words. `^(?!.*bot)`, for one, does not.
 * @param {string} pattern
 */
function namesOnlyCrawlers(pattern) {
  return pattern.split("|").every((name) => PLAIN_NAME.test(name) && CRAWLER.test(name));
}

/** @param {any} runtime */
function hookPages(runtime) {
  const { prototype } = runtime.AppPageRouteModule ?? runtime.PagesRouteModule;
  before(prototype, "onRequestError", (log) => log.refuse("error", "a part of the page failed"));
  if (runtime.AppPageRouteModule) {
    before(prototype, "render", (log, request) => {
      log.prefetch = "next-router-prefetch" in request.headers;
      appPages.add(log);
    });
    return;
  }
  wrap(prototype, "render", function (render, args) {
    const log = currentRender();
    if (log) {
      outOfReach.delete(log);
      guarded(missDataCache);
    }
    const page = render.apply(this, args); // it gives the request its cookies, and then waits
    if (log) {
      guarded(() => watchJar(args[0], "cookies", log));
      watched.add(log);
    }
    return page;
  });
}

/** The Pages Router has no store to put in draft mode. There, unstable_cache asks this global. */
function missDataCache() {
  const cache = Object.getPrototypeOf(Reflect.get(globalThis, "__incrementalCache"));
  if (!isNew(cache)) return;
  wrap(cache, "get", function (get, args) {
    return args[1]?.kind === "FETCH" && currentRender() ? Promise.resolve(null) : get.apply(this, args);
  });
}

/**
 * It is behind cookies() and headers().
 * @param {RenderLog} log
 * @param {any} store
 */
function watchRequestStore(log, store) {
  if (store.resumeDataCache) log.refuse("prerendered", "it resumed a prerender");
  /** @type {Record<string, [(name: any) => void, () => void]>} for one name, and for any other use */
  const notes = {
    cookies: [(name) => log.cookies.add(name?.name ?? name), () => log.cookies.addAll()],
    headers: [(name) => noteHeader(log, name), () => log.readEverything()],
  };
  for (const [property, [one, all]] of Object.entries(notes)) {
    const { get, set } = Object.getOwnPropertyDescriptor(store, property) ?? {};
    if (!get) throw new TypeError(`${property} has no getter`);
    const proxies = new WeakMap();
    const watching = () => {
      const inner = get.call(store);
      return proxies.get(inner) ?? proxies.set(inner, watchLookups(inner, one, all)).get(inner);
    };
    Object.defineProperty(store, property, { get: watching, set });
  }
}

/**
 * @param {any} inner cookies or headers
 * @param {(name: unknown) => void} one
 * @param {() => void} all
 */
function watchLookups(inner, one, all) {
  return new Proxy(inner, {
    get(_, property) {
      const value = inner[property];
      const takesName = property === "get" || property === "has" || property === "getAll";
      if (!takesName && value !== undefined) all();
      if (typeof value !== "function" || property === "constructor") return value;
      return (/** @type {unknown[]} */ ...args) => {
        if (takesName) one(args[0]);
        return value.apply(inner, args);
      };
    },
  });
}

/**
 * Call it as the head of a response is sent.
 * @param {RenderLog} log
 * @param {import("node:http").ServerResponse} response
 * @returns {boolean} whether it is a page that Next has rendered
 */
function noteNextResponse(log, response) {
  if (!handled.has(log)) return false;
  const header = PRERENDERED.find((name) => response.hasHeader(name));
  if (header) log.refuse("prerendered", `${header}: ${response.getHeader(header)}`);
  if (!watched.has(log)) log.readEverything(); // as for a route handler, which gets a copy of the request
  return watched.has(log);
}

module.exports = { hookNext, namesOnlyCrawlers, noteNextResponse };
