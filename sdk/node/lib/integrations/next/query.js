"use strict";
// Watches the query, as Next.js shows it to pages. Where the query is passed on to the browser, all of it
// counts as read, since we cannot see what a script does with it.

const { watchSearchParams } = require("../../fetch-api");
const { wrap } = require("../../hooks");
const { charged, currentOwner, currentRender, guarded } = require("../../renders");
const { isSite, reader, watchProperty, watchedObject } = require("../../watching");

/** @typedef {import("../../log").RenderLog} RenderLog */

const APP_PAGE_PARTS = ["createServerSearchParamsForServerPage", "createMetadataComponents", "createElement"];

/** @type {WeakSet<object>} the routers and Documents that have our hooks */
const hooked = new WeakSet();

/**
 * Hooks `useSearchParams`, and the Pages Router's `useRouter`.
 * @param {any} runtime
 * @returns {boolean} whether this version of Next.js has the places for that
 */
function hookRouterHooks(runtime) {
  const { HooksClientContext, RouterContext } = runtime.vendored?.contexts ?? {};
  const searchParams = HooksClientContext?.ReadonlyURLSearchParams?.prototype;
  const context = RouterContext?.RouterContext;
  if (!searchParams || !context || !("_currentValue" in context)) return false;
  watchSearchParams(searchParams, () => charged(currentOwner()));
  if (!runtime.PagesRouteModule) return true;
  // React keeps what a context provides in one of these, and Next.js shows its router nowhere else.
  for (const property of ["_currentValue", "_currentValue2"]) {
    let router = context[property];
    Object.defineProperty(context, property, {
      get: () => router,
      set(given) {
        router = given;
        const log = router && currentRender();
        if (log) guarded(() => watchRouter(log, router));
      },
    });
  }
  return true;
}

/**
 * @param {RenderLog} log
 * @param {object} router
 */
function watchRouter(log, router) {
  if (hooked.has(router)) return;
  hooked.add(router);
  countWhole(log, router, ["query", "asPath"]);
}

/**
 * @param {RenderLog} log
 * @param {object} owner
 * @param {string[]} properties that hold the query
 */
function countWhole(log, owner, properties) {
  for (const property of properties) {
    watchProperty(owner, property, (_, getter) => {
      if (isSite(reader(getter))) log.lookups.parameters.addAll();
    });
  }
}

/**
 * Watches the `searchParams` of pages and of generateMetadata.
 * @param {RenderLog} log
 * @param {any} options which Next.js makes for each render
 * @returns {boolean} whether this version of Next.js has the places for that
 */
function watchAppPage(log, options) {
  const original = options.ComponentMod;
  if (!APP_PAGE_PARTS.every((name) => typeof original?.[name] === "function")) return false;
  const { parameters } = log.lookups;
  /** @type {Record<string, (...args: any[]) => unknown>} */
  const watching = {
    createServerSearchParamsForServerPage: (query, ...rest) =>
      original.createServerSearchParamsForServerPage(watchedObject(query, parameters), ...rest),
    createMetadataComponents: (given) =>
      original.createMetadataComponents({
        ...given,
        parsedQuery: watchedObject(given.parsedQuery, parameters),
      }),
    createElement(type, ...rest) {
      if (type === original.ClientPageRoot) parameters.addAll(); // a page that says "use client"
      return original.createElement(type, ...rest);
    },
  };
  options.ComponentMod = { ...original, ...watching };
  return true;
}

/**
 * @param {RenderLog} log
 * @param {object} request
 * @param {any} components the site's App and Document
 * @param {any} options which Next.js makes for each render
 */
function watchPagesPage(log, request, { App, Document }, options) {
  countWhole(log, request, ["url"]);
  // These run before we can find the router, and get it too.
  if (options.Component.getInitialProps || App.getInitialProps !== App.origGetInitialProps) {
    log.lookups.parameters.addAll();
  }
  if (options.getServerSideProps) {
    wrap(options, "getServerSideProps", function (getProps, [context]) {
      context.query = watchedObject(context.query, log.lookups.parameters);
      countWhole(log, context, ["resolvedUrl"]);
      return getProps.call(this, context);
    });
  }
  if (Document.getInitialProps && !hooked.has(Document)) {
    hooked.add(Document);
    wrap(Document, "getInitialProps", function (getProps, args) {
      const current = currentRender();
      if (current) guarded(() => countWhole(current, args[0], ["query", "asPath"]));
      return getProps.apply(this, args);
    });
  }
}

module.exports = { hookRouterHooks, watchAppPage, watchPagesPage };
