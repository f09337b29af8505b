"use strict";
// What a render reads beside Postgres. sockets.js sees the protocols that are not named here.

const { subscribe } = require("node:diagnostics_channel");
const http = require("node:http");
const http2 = require("node:http2");
const { isIPv6 } = require("node:net");
const { noteSent } = require("./fetch-api");
const { followHttp } = require("./follow/http");
const { followedOrigins } = require("./follow/origins");
const { followUndici } = require("./follow/undici");
const { wrap } = require("./hooks");
const { HEADER } = require("./protocol");
const { chargeForGood, charged, currentOwner, currentRender, guarded } = require("./renders");

/** @type {WeakSet<object>} requests that raise no doubt: those that are followed, and our own */
const accountedFor = new WeakSet();

/** @param {() => string} name */
function called(name) {
  for (const log of charged(currentOwner())) guarded(() => log.doubt("service", name()));
}

/**
 * Follows the request, if a render is making it to one of its site's APIs.
 * @template {object} Request
 * @param {Request & {method: string}} request
 * @param {() => string} findOrigin
 * @param {(log: import("./log").RenderLog, origin: string, request: Request) => boolean} follow
 */
function tryToFollow(request, findOrigin, follow) {
  const log = currentRender();
  // A response to HEAD has no room for a log.
  if (!log || !followedOrigins().size || request.method === "HEAD") return;
  guarded(() => {
    const origin = new URL(findOrigin()).origin;
    if (followedOrigins().has(origin) && follow(log, origin, request)) accountedFor.add(request);
  });
}

function hookServices() {
  subscribe("undici:request:create", (/** @type {any} */ { request }) => {
    for (const log of charged(currentOwner())) guarded(() => noteSent(log, request.headers));
    tryToFollow(request, () => request.origin, followUndici);
    if (!accountedFor.has(request)) called(() => new URL(request.origin).host);
  });
  wrap(http.Agent.prototype, "addRequest", function (addRequest, args) {
    const [request, { host, port, socketPath }] = args;
    const origin = () => `${request.protocol}//${isIPv6(host) ? `[${host}]` : host}:${port}`;
    if (host && !socketPath) tryToFollow(request, origin, followHttp);
    return addRequest.apply(this, args);
  });
  subscribe("http.client.request.start", (/** @type {any} */ { request }) => {
    if (!accountedFor.has(request)) called(() => String(request.getHeader("host") ?? request.host));
  });
  subscribe("child_process", () => called(() => "a child process"));
  wrap(http2, "connect", function (connect, args) {
    const session = connect.apply(this, args);
    wrap(session, "request", function (request, args) {
      if (!args[0]?.[HEADER]) called(() => "an HTTP/2 server"); // or else undici sends a followed call
      return request.apply(this, args);
    });
    return session;
  });
  // Native code has sockets and files of its own.
  wrap(process, "dlopen", function (dlopen, args) {
    const result = dlopen.apply(this, args);
    const file = String(args[1]);
    if (/query_engine|libpq/.test(file)) {
      const driver = /libpq/.test(file) ? "pg-native" : "Prisma's native engine";
      chargeForGood((log) => log.refuse("unhooked-driver", driver));
    } else if (/sqlite/.test(file)) {
      chargeForGood((log) => log.doubt("file", "an SQLite database"));
    }
    return result;
  });
}

module.exports = { accountedFor, hookServices };
