// Under this name, Next.js runs it in the Edge runtime.
export { guard as middleware } from "../lib/handlers";

export const config = { matcher: "/guarded/:at" };
