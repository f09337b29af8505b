"use strict";
// What a render reads beside Postgres. sockets.js sees the protocols that are not named here.

const { subscribe } = require("node:diagnostics_channel");
const http2 = require("node:http2");
const { noteSent } = require("./fetch-api");
const { wrap } = require("./hooks");
const { chargeForGood, charged, currentOwner, guarded } = require("./renders");

/** @param {() => string} name */
function called(name) {
  for (const log of charged(currentOwner())) guarded(() => log.doubt("service", name()));
}

function hookServices() {
  /** @type {Record<string, (message: any) => string>} */
  const channels = {
    "undici:request:create": ({ request }) => new URL(request.origin).host,
    "http.client.request.start": ({ request }) => String(request.host),
    child_process: () => "a child process",
  };
  for (const [channel, name] of Object.entries(channels)) {
    subscribe(channel, (message) => called(() => name(message)));
  }
  subscribe("undici:request:create", (/** @type {any} */ { request }) => {
    for (const log of charged(currentOwner())) guarded(() => noteSent(log, request.headers));
  });
  wrap(http2, "connect", function (connect, args) {
    const session = connect.apply(this, args);
    wrap(session, "request", function (request, args) {
      called(() => "an HTTP/2 server");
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

module.exports = { hookServices };
