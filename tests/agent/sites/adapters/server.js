// A site on the Fetch API, with the habits of the FRAMEWORK that it is told to imitate, and with the names by
// which the agent knows that one's functions. Like a deployed bundle, it has only a package.json to show.
import { AsyncLocalStorage } from "node:async_hooks";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { head, look, tail } from "./looks.js";

const urlOf = (got) => `http://${got.headers[process.env.HOST_HEADER ?? ""] ?? got.headers.host}${got.url}`;
const parse = (header) => Object.fromEntries((header ?? "").split("; ").map((pair) => pair.split("=")));

async function page(context) {
  const [, first, at] = new URL(context.request.url).pathname.split("/");
  if (first !== "stream") return ["look", "inner"].includes(first) ? look(at, context) : "";
  return ReadableStream.from(
    (async function* () {
      yield Buffer.from(await head());
      yield Buffer.from(await tail());
    })(),
  );
}

// React Router
function createRemixHeaders(got) {
  return new Headers(Object.entries(got.headers));
}
function createRemixRequest(got) {
  return new Request(urlOf(got), { headers: createRemixHeaders(got) });
}

// Astro
function resolveStaticPath(got) {
  return existsSync(`client${got.url}`);
}
function makeRequestHeaders(got) {
  return new Headers(Object.entries(got.headers));
}
function createRequest(got) {
  return new Request(urlOf(got), { headers: makeRequestHeaders(got) });
}
class Cookies {
  #request;
  #parsed;
  constructor(request) {
    this.#request = request;
  }
  get(name) {
    return (this.#parsed ??= parse(this.#request.headers.get("cookie")))[name];
  }
  has(name) {
    return this.get(name) !== undefined;
  }
}
async function astro(got) {
  resolveStaticPath(got);
  const request = createRequest(got);
  const cookies = new Cookies(request);
  const response = new Response(await page({ request, cookies }));
  return Object.assign(response, { [Symbol.for("astro.cookies")]: cookies });
}

// SvelteKit
const events = new AsyncLocalStorage();
function getRequest(got) {
  return new Request(urlOf(got), { headers: Object.entries(got.headers) });
}
function get_cookies(request) {
  const header = request.headers.get("cookie");
  return { header, cookies: { get: (name) => parse(header)[name], getAll: () => parse(header) } };
}
function is_action_json_request(request) {
  return request.headers.get("accept") === "application/json" && request.method === "POST";
}
function respond(request, isSubRequest) {
  is_action_json_request(request);
  const [url, own] = [new URL(request.url), {}];
  const { header, cookies } = get_cookies(request);
  const isDataRequest = url.pathname.endsWith("/__data.json");
  const event = { request, url, cookies, isSubRequest, isDataRequest };
  event.setHeaders = (headers) => void Object.assign(own, headers);
  event.fetch = (target) => {
    const inner = new Request(new URL(target, url));
    const cookie = inner.headers.get("cookie") ?? header;
    if (cookie) inner.headers.set("cookie", cookie);
    return target.startsWith("/") ? respond(inner, true) : fetch(inner);
  };
  return events.run({ event }, async () => {
    const body = await events.run({ event: { ...event } }, page, event).catch(() => '{"type":"error"}');
    const headers = isDataRequest ? { "cache-control": "private, no-store" } : {};
    const response = new Response(body, { headers });
    for (const [name, value] of Object.entries(own)) response.headers.set(name, value);
    return response;
  });
}
const ssr = (got) => respond(getRequest(got), false);

const frameworks = {
  "react-router": async (got) => new Response(await page({ request: createRemixRequest(got) })),
  astro,
  sveltekit: ssr,
  "own-via": (got) => ((got.headers.via = "1.1 own"), ssr(got)),
  // A function of the site's own that has the name of an adapter's.
  unknown: (got) => respond(getRequest(got), false),
};
createServer(async (got, out) => {
  const response = await frameworks[process.env.FRAMEWORK](got);
  out.writeHead(response.status, [...response.headers]);
  for await (const part of response.body) out.write(part);
  out.end();
}).listen(process.env.PORT, "127.0.0.1");
