import { NextResponse } from "next/server";

export function proxy(request) {
  if (request.cookies.has("member")) return NextResponse.rewrite(new URL("/account", request.url));
}

export const config = { matcher: "/members" };
