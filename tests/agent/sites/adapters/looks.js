// The ways to look at a request of the Fetch API. `make versions` runs them in the real frameworks too.
import postgres from "postgres";

const sql = postgres(process.env.DATABASE_URL);
const read = async (table) => (await sql`select text from ${sql(table)} where id = ${1}`)[0].text;
export const head = () => read("heads");
export const tail = () => read("tails");

const looks = {
  nothing: () => "",
  header: ({ request }) => request.headers.get("dnt"),
  copied: ({ request }) => new Headers(request.clone().headers).has("referer"),
  loop: ({ request }) => Object.fromEntries(request.headers).dnt,
  address: ({ request }) => request.headers.has("x-forwarded-for"),
  "cookie-header": ({ request }) => request.headers.get("Cookie"),
  // Of SvelteKit and Astro.
  cookie: ({ cookies }) => cookies.get("session"),
  "cookie-and-header": ({ cookies, request }) => [cookies.get("session"), request.headers.get("cookie")],
  // Of SvelteKit.
  jar: ({ cookies }) => cookies.getAll(),
  ...Object.fromEntries(
    ["nothing", "cookie", "cookie-header", "loop"].map((at) => [
      `inner-${at}`,
      async ({ fetch }) => (await fetch(`/inner/${at}`)).json(),
    ]),
  ),
  // Another origin on the same host gets the visitor's cookies too.
  outer: ({ fetch }) => fetch(`http://127.0.0.1:${process.env.PORT}/inner/nothing`).then(() => ""),
  private: ({ setHeaders }) => setHeaders({ "cache-control": "private, no-store" }),
  failing() {
    throw new Error("the page has failed");
  },
};

export const look = async (at, context) => JSON.stringify([await head(), await looks[at](context)]);
