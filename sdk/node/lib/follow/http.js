"use strict";
// Follows a call through node:http or node:https, which are under axios, got and node-fetch.

const { wrap } = require("../hooks");
const { Call, withEdits } = require("./call");

/** @typedef {import("node:http").IncomingMessage} IncomingMessage */

/**
 * @param {import("../log").RenderLog} log
 * @param {string} origin
 * @param {import("node:http").ClientRequest} request which is being made
 * @returns {boolean} false if it is too late to add a header
 */
function followHttp(log, origin, request) {
  if (request.headersSent || request.hasHeader("upgrade")) return false;
  const call = new Call(log, origin, request.method, request.path);
  // Some clients set their headers after they have made the request, so ours go in last.
  wrap(request, "_implicitHeader", (storeHeaders) => {
    for (const [name, value] of Object.entries(call.edits)) request.setHeader(name, String(value));
    return storeHeaders.call(request);
  });
  wrap(request, "emit", (emit, args) => {
    const [event, response] = args;
    if (event !== "response") return emit.apply(request, args);
    try {
      restoreHead(call, response);
    } catch (error) {
      request.destroy(/** @type {Error} */ (error));
      return true;
    }
    cutBody(call, response);
    call.pass(() => emit.apply(request, args) || response.resume());
    return true;
  });
  return true;
}

/**
 * @param {Call} call
 * @param {IncomingMessage} response
 */
function restoreHead(call, response) {
  // Node makes these two from the raw list when they are first read, and counts on its length.
  const { headers, headersDistinct } = response;
  const edits = call.takeHead(Number(response.statusCode), (name) => headersDistinct[name]?.join(", "));
  response.rawHeaders = withEdits(response.rawHeaders, edits).map(String);
  for (const [name, value] of Object.entries(edits)) {
    delete headers[name];
    delete headersDistinct[name];
    if (value === undefined) continue;
    headers[name] = value;
    headersDistinct[name] = [value];
  }
}

/**
 * @param {Call} call
 * @param {IncomingMessage} response
 */
function cutBody(call, response) {
  wrap(response, "push", (push, [part]) => {
    if (part !== null) {
      const own = call.takeBody(part);
      return own.length ? call.pass(() => push.call(response, own)) : true;
    }
    try {
      call.takeEnd();
    } catch (error) {
      response.destroy(/** @type {Error} */ (error));
      return false;
    }
    call.release();
    return push.call(response, null);
  });
  wrap(response, "destroy", (destroy, args) => {
    call.breakOff();
    call.release(); // or the site would never hear of this response, nor of its end
    return destroy.apply(response, args);
  });
}

module.exports = { followHttp };
