"use strict";
// Next.js: the errors that it turns into a 200, and the places where it hands the request to the site.
// The other files of this folder watch what it hands over, and keep its caches from hiding statements.

const { stopFollowing } = require("../../fetch-api");
const { wrap } = require("../../hooks");
const { noteBuild } = require("../../release");
const { chargeForGood, currentRender, guarded } = require("../../renders");
const { watchJar } = require("../../request");
const { outOfReach } = require("../../watching");
const { hookIncrementalCaches, isolateUseCache, setWorkStores, shareResumeCache } = require("./caches");
const { hookConditions, hookMiddleware, hookSandbox, watchHandler, watched } = require("./handlers");
const { hookPrerenders, prerendered } = require("./prerenders");
const { hookRouterHooks, watchAppPage, watchPagesPage } = require("./query");
const { watchPrefetchStore, watchRequestStore } = require("./store");

/** @typedef {import("../../log").RenderLog} RenderLog */

const PRERENDERED = ["x-nextjs-cache", "x-nextjs-prerender", "x-nextjs-postponed"];
const PREVIEW_COOKIES = ["__prerender_bypass", "__next_preview_data"];
// The proxy has the same list. All visitors whose User-Agent holds none of these words share one page.
const CRAWLER =
  /bot|spider|slurp|google|lighthouse|yandex|sogou|tumblr|vkshare|preview|archiver|facebook|whatsapp|yeti/i;
const PLAIN_NAME = /^(?:[\w -]|\[\\w-\]\+?)+$/; // text, or the `[\w-]` of Next's own list

/** @type {WeakSet<RenderLog>} the renders that Next has handled */
const handled = new WeakSet();
/** @type {WeakSet<RenderLog>} those of the App Router's pages */
const appPages = new WeakSet();
/** @type {WeakSet<RenderLog>} those of pages, in either router, that saw the request only through our hooks */
const pages = new WeakSet();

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

/** @param {any} runtime */
function hookApiRoutes(runtime) {
  before(runtime.PagesAPIRouteModule.prototype, "render", (log) => outOfReach.delete(log));
}

/** @param {any} runtime */
function hookRouteHandlers(runtime) {
  hookPrerenders(runtime.AppRouteRouteModule.prototype);
}

/** @param {any} storage */
function hookWorkStores(storage) {
  setWorkStores(storage.workAsyncStorage);
  before(storage.workAsyncStorage, "run", (_, work) => {
    if (!work) return;
    // In some versions this flag makes the second pass of a prerender miss what the first has just read.
    work.isOnDemandRevalidate = false;
    isolateUseCache(work);
  });
}

/** @param {any} storage */
function hookRequestStores(storage) {
  before(storage.workUnitAsyncStorage, "run", (log, store, _, request) => {
    if (!store) return;
    shareResumeCache(store);
    if (store.type === "request") {
      watchRequestStore(log, store);
      watchHandler(log, request);
    } else if (store.type === "prerender-runtime") {
      watchPrefetchStore(log, store);
    } else {
      return; // no other kind can read the request
    }
    if (appPages.has(log)) pages.add(log);
  });
}

/** @param {any} exports */
function hookServer(exports) {
  const server = exports.default.prototype;
  let crawlersAreKnown = false;
  wrap(server, "getBuildId", function (getBuildId, args) {
    crawlersAreKnown = namesOnlyCrawlers(String(this.nextConfig?.htmlLimitedBots));
    return noteBuild(getBuildId.apply(this, args));
  });
  before(server, "handleRequest", (log) => {
    outOfReach.add(log); // until the Pages Router hands it over
    stopFollowing(log); // the middleware has ended, if there is any
  });
  hookMiddleware(server);
  hookIncrementalCaches(server);
  before(server, "runEdgeFunction", (log) => log.lookups.addUnwatched());
  // Next reads these itself. A crawler, for one, gets a page that is not streamed.
  chargeForGood((log) => {
    handled.add(log);
    if (!crawlersAreKnown) log.lookups.headers.add("user-agent");
    for (const name of PREVIEW_COOKIES) log.lookups.cookies.add(name);
  });
}

/**
 * Whether every User-Agent that the pattern matches holds one of CRAWLER's words. False for `^(?!.*bot)`.
 * @param {string} pattern
 */
function namesOnlyCrawlers(pattern) {
  return pattern.split("|").every((name) => PLAIN_NAME.test(name) && CRAWLER.test(name));
}

/** @param {any} runtime */
function hookPages(runtime) {
  const { prototype } = runtime.AppPageRouteModule ?? runtime.PagesRouteModule;
  before(prototype, "onRequestError", (log) => log.refuse("error", "a part of the page failed"));
  hookPrerenders(prototype);
  const seesRouterHooks = hookRouterHooks(runtime);
  if (runtime.AppPageRouteModule) {
    before(prototype, "render", (log, request, _, context) => {
      const { renderOpts } = context;
      if (renderOpts.supportsDynamicResponse === false) return; // a prerender, which is given no query
      if (renderOpts.postponed && !prerendered.has(log))
        log.refuse("prerendered", "it resumed an older shell");
      if (!seesRouterHooks || !watchAppPage(log, renderOpts)) log.lookups.parameters.addAll();
      log.prefetch = "next-router-prefetch" in request.headers;
      appPages.add(log);
    });
    return;
  }
  wrap(prototype, "render", function (render, args) {
    const log = currentRender();
    if (log) {
      outOfReach.delete(log);
      if (!seesRouterHooks) log.lookups.parameters.addAll();
      guarded(() => watchPagesPage(log, args[0], this.components, args[2].renderOpts));
    }
    const page = render.apply(this, args); // it gives the request its cookies, and then waits
    if (log) {
      guarded(() => watchJar(args[0], "cookies", log));
      pages.add(log);
    }
    return page;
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
  if (header && !prerendered.has(log)) log.refuse("prerendered", `${header}: ${response.getHeader(header)}`);
  log.prerendered = response.getHeader("x-nextjs-cache") === "REVALIDATED"; // whole, and just now
  if (prerendered.has(log)) pages.add(log);
  // The request went where we have no hooks, such as an API route of the Pages Router or another server.
  if (!pages.has(log) && !watched.has(log)) log.lookups.addEverything();
  return pages.has(log);
}

/** @type {import("../../integration").Integration} */
const integration = {
  name: "next",
  library: { name: "next", oldest: "15.5", newest: "16" },
  onLoad: [
    [/\/next\/dist\/server\/next-server\.js$/, hookServer],
    [/\/next\/dist\/compiled\/next-server\/(?:app-page|pages(?!-api))[\w-]*\.runtime\.prod\.js$/, hookPages],
    [/\/next\/dist\/compiled\/next-server\/pages-api[\w-]*\.runtime\.prod\.js$/, hookApiRoutes],
    [/\/next\/dist\/compiled\/next-server\/app-route[\w-]*\.runtime\.prod\.js$/, hookRouteHandlers],
    [/\/next\/dist\/server\/app-render\/work-async-storage\.external\.js$/, hookWorkStores],
    [/\/next\/dist\/server\/app-render\/work-unit-async-storage\.external\.js$/, hookRequestStores],
    [/\/next\/dist\/shared\/lib\/router\/utils\/prepare-destination\.js$/, hookConditions],
    [/\/next\/dist\/server\/web\/sandbox\/context\.js$/, hookSandbox],
  ],
  patches: "Its server, its renderers, its cache handlers and its stores for each request",
  without: {
    says: "A page that it serves is not stored",
    charge: (log, why) => log.refuseFramework(why),
  },
};

module.exports = { integration, namesOnlyCrawlers, noteNextResponse };
