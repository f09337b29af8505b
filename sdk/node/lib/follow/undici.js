"use strict";
// Follows a call through undici, which is under `fetch`. We sit between its parser and its handler, so each
// hop of a redirect is seen, and the log is cut off before the body is decompressed.

const { wrap } = require("../hooks");
const { Call, withEdits } = require("./call");

// The methods by which its parser tells a request of the response: up to undici 7, and since.
const METHODS = [
  { head: "onHeaders", body: "onData", end: "onComplete", error: "onError" },
  { head: "onResponseStart", body: "onResponseData", end: "onResponseEnd", error: "onResponseError" },
];

/**
 * @param {import("../log").RenderLog} log
 * @param {string} origin
 * @param {any} request as undici publishes it, before it is sent
 * @returns {boolean} false if this is an undici that we do not know
 */
function followUndici(log, origin, request) {
  const names = METHODS.find((each) => Object.values(each).every((name) => name in request));
  if (!names || !Array.isArray(request.headers) || request.upgrade) return false;
  const call = new Call(log, origin, request.method, request.path);
  request.headers = withEdits(request.headers, call.edits);

  /** @type {(method: Function, ...args: unknown[]) => unknown} */
  const tell = (method, ...args) => call.pass(() => request.aborted || method.apply(request, args));

  wrap(request, names.head, (onHead, [status, headers, ...rest]) => {
    if (status < 200) return onHead.call(request, status, headers, ...rest);
    try {
      return tell(onHead, status, restoreHead(call, status, headers), ...rest);
    } catch (error) {
      return request.abort(error);
    }
  });
  wrap(request, names.body, (onBody, [part]) => {
    const own = call.takeBody(part);
    return own.length ? tell(onBody, own) : true;
  });
  wrap(request, names.end, (onEnd, args) => {
    try {
      call.takeEnd();
    } catch (error) {
      return request.abort(error);
    }
    tell(onEnd, ...args);
    return call.release();
  });
  wrap(request, names.error, (onError, args) => {
    call.breakOff();
    return onError.apply(request, args);
  });
  return true;
}

/**
 * @param {Call} call
 * @param {number} status
 * @param {Buffer[] | Record<string, string>} headers names and values in turn, or an object under HTTP/2
 */
function restoreHead(call, status, headers) {
  if (!Array.isArray(headers)) {
    const edited = { ...headers, ...call.takeHead(status, (name) => headers[name]) };
    return Object.fromEntries(Object.entries(edited).filter(([, value]) => value !== undefined));
  }
  const edits = call.takeHead(status, (name) => {
    const values = headers.filter((_, at) => at % 2 && String(headers[at - 1]).toLowerCase() === name);
    return values.length ? values.join(", ") : undefined;
  });
  return withEdits(headers, edits).map((each) => (typeof each === "string" ? Buffer.from(each) : each));
}

module.exports = { followUndici };
