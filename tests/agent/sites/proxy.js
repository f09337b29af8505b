import { NextResponse } from "next/server";
import { guard } from "./lib/handlers";

export function proxy(request) {
  if (request.nextUrl.pathname !== "/members") return guard(request);
  if (request.cookies.has("member")) return NextResponse.rewrite(new URL("/account", request.url));
}

export const config = { matcher: ["/members", "/guarded/:at", "/handled/path"] };
