"use strict";
// The agent's side of the protocol in docs/agents.md: who may ask for a log, and how it is sent.

const { IncomingMessage } = require("node:http");
const net = require("node:net");
const { keepClues } = require("./clues");
const { greetApis } = require("./follow/greeting");
const { turnOff } = require("./integration");
const { noteNextResponse } = require("./integrations/next");
const { GREETING, HEADER, verify } = require("./protocol");
const { watchQuery } = require("./query");
const { findRelease } = require("./release");
const { beginRender, endRender, guarded, isRecording, runFor } = require("./renders");
const { watchHeaders } = require("./request");

/** @typedef {import("node:http").ServerResponse} ServerResponse */

const REPORTS_HEADER = "unstale-reports";
const OFF_HEADER = "unstale-off";
// Some caches rank these above Cache-Control.
const LIFETIME_HEADER = /-cache-control$|^(?:surrogate|edge)-control$|^(?:x-accel-)?expires$/;
const CLUES_HEADER = "unstale-clues";

function hookServers() {
  /** @type {any} */
  const server = net.Server.prototype;
  const inherited = Object.getPrototypeOf(server);
  /** @type {(this: net.Server, event: string, ...args: any[]) => boolean} */
  server.emit = function (event, ...args) {
    if (event === "listening") guarded(findRelease);
    if (event !== "request" || !(args[0] instanceof IncomingMessage))
      return inherited.emit.call(this, event, ...args);
    const [request, response] = args;
    const serve = () => inherited.emit.call(this, event, ...args);
    const asking = HEADER in request.headers ? guarded(() => takeAsking(request)) : undefined;
    const nonce = asking?.nonce;
    const takesReports = REPORTS_HEADER in request.headers && takeHeader(request, REPORTS_HEADER) === nonce;
    const wantsClues = CLUES_HEADER in request.headers && takeHeader(request, CLUES_HEADER) === nonce;
    if (OFF_HEADER in request.headers) guarded(() => takeOff(request, nonce));
    if (asking && request.url?.split("?")[0] === GREETING) {
      answerGreeting(response, asking.nonce, request.url.slice(GREETING.length)).catch(() =>
        response.destroy(),
      );
      return true;
    }
    const isWanted = asking?.kind === "call" ? request.method !== "HEAD" : request.method === "GET";
    if (!asking || !isWanted) return isRecording() ? runFor(response, serve) : serve();
    const log = beginRender();
    guarded(() => {
      appendLog(response, log, asking, takesReports);
      if (wantsClues) keepClues(log, response);
      if (asking.kind !== "call") watchHeaders(request, log); // those of a call are no visitor's
      watchQuery(request, log); // which also finds a framework that does not fit
    });
    return runFor(log, serve);
  };
}

/**
 * Takes a header of ours out of the request, so that the site cannot show it to anyone.
 * @param {IncomingMessage} request
 * @param {string} name
 */
function takeHeader(request, name) {
  const value = String(request.headers[name]);
  delete request.headers[name];
  // Node counts the raw headers apart from this list, so the entry has to stay.
  for (let at = 0; at < request.rawHeaders.length; at += 2) {
    if (request.rawHeaders[at].toLowerCase() === name) request.rawHeaders[at + 1] = "";
  }
  return value;
}

/** @param {IncomingMessage} request */
function takeAsking(request) {
  return verify(takeHeader(request, HEADER), String(request.method), String(request.url));
}

/**
 * @param {ServerResponse} response
 * @param {string} nonce
 * @param {string} query
 */
async function answerGreeting(response, nonce, query) {
  const apis = await greetApis(query);
  response.writeHead(204, { [HEADER]: acknowledgement({ nonce, apis }), "cache-control": "no-store" }).end();
}

/**
 * Keeps any cache in front of an API from storing the response, and so from giving the log to a stranger.
 * @param {ServerResponse} response
 */
function forbidCaching(response) {
  for (const name of response.getHeaderNames()) {
    if (LIFETIME_HEADER.test(name)) response.removeHeader(name);
  }
  response.setHeader("cache-control", "no-store");
}

/**
 * Turns off the integrations in the map's `off`. The header must start with a signed request's nonce.
 * @param {IncomingMessage} request
 * @param {string | undefined} nonce
 */
function takeOff(request, nonce) {
  const [first, ...names] = takeHeader(request, OFF_HEADER).split(" ");
  if (first === nonce) turnOff(names);
}

/** @param {object} fields */
function acknowledgement(fields) {
  const text = JSON.stringify({ ...fields, release: findRelease() });
  return text.replace(/[^ -~]/g, (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * Hooks the response, so that the log follows its body. These hooks are in place before any of the site's, so
 * they see the body in its final form, compressed or not.
 * @param {ServerResponse} response
 * @param {import("./log").RenderLog} log
 * @param {import("./protocol").Asking} asking
 * @param {boolean} takesReports whether the proxy does
 */
function appendLog(response, log, { kind, nonce }, takesReports) {
  /** @type {Record<"writeHead" | "write" | "end", Function>} */
  const { writeHead, write, end } = response;
  let isPromised = false;
  /** @type {number | undefined} of a body that comes whole, with `end` */
  let wholeLength;
  let reported = ""; // the lookups that the proxy has heard of, as JSON
  response.once("close", () => endRender(log));

  /** Reports any new lookups. Call it before each part of the body, which may show their values. */
  const reportLookups = () => {
    if (!reported || response.writableEnded) return;
    const latest = JSON.stringify(log.lookups);
    if (latest !== reported) write.call(response, `\0${nonce}+${latest}\n`);
    reported = latest;
  };

  /** @type {(status: number, ...rest: any[]) => any} */
  response.writeHead = (status, ...rest) => {
    if (response.headersSent) return writeHead.call(response, status, ...rest);
    const message = typeof rest[0] === "string" ? rest.shift() : undefined;
    setHeaders(response, rest[0] ?? rest[1]);
    const isEndless = String(response.getHeader("content-type")).startsWith("text/event-stream");
    isPromised = status >= 200 && status !== 204 && status !== 304 && !isEndless;
    if (isPromised) {
      const isNextPage = guarded(() => noteNextResponse(log, response));
      const length = Number(response.getHeader("content-length") ?? wholeLength);
      const fields = {
        nonce,
        length: Number.isSafeInteger(length) && length >= 0 ? length : null,
        encoding: [response.getHeader("content-encoding") ?? []].flat().join(", "),
        lookups: takesReports ? log.lookups : undefined,
        framework: isNextPage ? "next" : log.framework,
        unfit: log.unfit || undefined,
        cache_control: kind === "call" ? response.getHeader("cache-control")?.toString() : undefined,
      };
      if (kind === "call") forbidCaching(response);
      response.setHeader(HEADER, acknowledgement(fields)).removeHeader("content-length");
      if (takesReports) reported = JSON.stringify(log.lookups);
    } else {
      response.removeHeader(HEADER);
      endRender(log);
    }
    return writeHead.call(response, status, message);
  };

  /** @type {(...args: any[]) => any} */
  response.write = (...args) => {
    reportLookups();
    return write.apply(response, args);
  };

  /** @type {(...args: any[]) => any} */
  response.end = (...args) => {
    const [chunk, encoding] = args.filter((arg) => typeof arg !== "function");
    const last = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk || Buffer.alloc(0);
    if (response.writableEnded || !(last instanceof Uint8Array)) return end.apply(response, args);
    if (!response.headersSent) {
      wholeLength = last.length;
      response.writeHead(response.statusCode);
    }
    if (last.length) reportLookups();
    const encoded = isPromised && guarded(() => log.encode(takesReports));
    endRender(log);
    if (!encoded) return end.apply(response, args);
    const callback = args.find((arg) => typeof arg === "function");
    return end.call(response, Buffer.concat([last, Buffer.from(`\0${nonce}`), encoded]), callback);
  };
}

/**
 * @param {ServerResponse} response
 * @param {any} given as `writeHead` takes them: an object, pairs, or names and values in turn
 */
function setHeaders(response, given) {
  const flat = Array.isArray(given) && !Array.isArray(given[0]) ? given : undefined;
  /** @type {Array<[string, any]>} */
  const pairs = flat
    ? flat.flatMap((name, at) => (at % 2 ? [] : [[name, flat[at + 1]]]))
    : Array.isArray(given)
      ? given
      : Object.entries(given ?? {});
  const seen = new Set();
  for (const [name, value] of pairs.filter(([name]) => name)) {
    const lower = name.toLowerCase();
    response.setHeader(name, seen.has(lower) ? [response.getHeader(name), value].flat() : value);
    seen.add(lower);
  }
}

module.exports = { hookServers };
