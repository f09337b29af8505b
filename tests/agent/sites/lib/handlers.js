// The ways in which middleware and route handlers look at a request.
import { cookies, headers } from "next/headers";
import { NextResponse } from "next/server";

const refuse = () => new Response("Refused", { status: 403 });
const self = () => `http://127.0.0.1:${process.env.PORT}/_next/static/absent`;

const looks = {
  path: (request) => request.nextUrl.pathname,
  referer: (request) => request.headers.get("Referer")?.includes("spam") && refuse(),
  address: (request) => request.headers.get("x-forwarded-for")?.includes("192.0.2.66") && refuse(),
  cookie: (request) => request.cookies.get("session")?.value,
  jar: (request) => request.cookies.getAll(),
  functions: async () => [(await headers()).get("dnt"), (await cookies()).get("session")],
  parameter: (request) => request.nextUrl.searchParams.get("gclid"),
  query: (request) => [...request.nextUrl.searchParams],
  search: (request) => request.nextUrl.search,
  url: (request) => request.url,
  "url-clone": (request) => request.nextUrl.clone().searchParams.get("gclid"),
  "clone-url": (request) => request.clone().url,
  "clone-address": (request) => request.clone().headers.get("x-real-ip"),
  "copy-referer": (request) => new Headers(request.headers).get("referer"),
  loop: (request) => Object.fromEntries(request.headers),
  sent: async (request) => (await fetch(self(), { headers: request.headers })).status,
  "passed-on"(request) {
    const added = new Headers(request.headers);
    added.set("x-added", "1");
    return NextResponse.next({ request: { headers: added } });
  },
  "loop-and-passed-on": (request) => [...request.headers] && NextResponse.next({ request }),
  "kept-click"(request) {
    const response = NextResponse.next();
    const click = request.nextUrl.searchParams.get("gclid");
    if (click) response.cookies.set("click", click);
    return response;
  },
};

export const look = (request) => looks[request.nextUrl.pathname.split("/")[2]]?.(request);

export async function guard(request) {
  const seen = await look(request);
  return seen instanceof Response ? seen : undefined;
}
