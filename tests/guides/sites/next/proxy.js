import { NextResponse } from "next/server";

// A rewrite to the same path, as middleware for languages makes. It hangs under `--hostname 127.0.0.1`.
export const proxy = (request) => NextResponse.rewrite(request.nextUrl.clone());

export const config = { matcher: "/blog/:slug" };
