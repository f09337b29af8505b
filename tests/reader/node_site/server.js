// A site that knows nothing of the cache: React, streamed from the server.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import pg from "pg";
import { createElement as h } from "react";
import { renderToPipeableStream } from "react-dom/server";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

function Post({ title, name }) {
  return h("html", null, h("body", null, h("h1", null, title), h("p", null, name)));
}

createServer(async (request, response) => {
  const [, section, slug] = new URL(request.url, "http://site").pathname.split("/").map(decodeURIComponent);
  if (section === "login") {
    return response.writeHead(302, { location: "/", "set-cookie": `name=${slug}` }).end();
  }
  if (section !== "posts") return response.writeHead(404).end();
  if (request.method === "POST") {
    await pool.query("update posts set title = $1 where slug = $2", [await text(request), slug]);
    return response.writeHead(303, { location: request.url }).end();
  }
  const [{ title }] = (await pool.query("select slow_title($1) as title", [slug])).rows;
  const name = request.headers.cookie?.match(/name=(\w+)/)?.[1] ?? "stranger";
  const stream = renderToPipeableStream(h(Post, { title, name }), {
    onShellReady: () => stream.pipe(response.writeHead(title ? 200 : 404, { "content-type": "text/html" })),
  });
}).listen(Number(process.argv[2]), "127.0.0.1");
