// The site of the conformance suite, whose routes are in docs/agents.md. CLIENT names what makes its calls.
const fs = require("node:fs");
const http = require("node:http");
const { text } = require("node:stream/consumers");
const { setTimeout } = require("node:timers/promises");
const { gzipSync } = require("node:zlib");
const cookieParser = require("cookie-parser");
const express = require("express");
const { Pool } = require("pg");

const db = new Pool({ connectionString: process.env.DATABASE_URL });
const note = async (id) => (await db.query("select text from notes where id = $1", [id])).rows[0].text;

const CLIENTS = {
  async fetch(url, method) {
    const response = await fetch(url, { method, redirect: "manual" });
    const body = response.ok ? await response.text() : "";
    return { status: response.status, headers: Object.fromEntries(response.headers), body };
  },
  async http(url, method) {
    const response = await new Promise((resolve, reject) => {
      http.request(url, { method, headers: { "accept-encoding": "gzip" } }, resolve).on("error", reject).end();
    });
    const body = response.statusCode < 300 ? await text(response) : (response.destroy(), "");
    return { status: response.statusCode, headers: response.headers, body };
  },
};

const PAGES = {
  async ahead() {
    await db.query("select until from notes where id = 1");
  },
  async present() {
    await db.query("select id from notes where until > $1", [new Date()]);
  },
  async failing() {
    await db.query("select 1 / 0 from notes").catch(() => {});
  },
  async "rolled-back"() {
    const client = await db.connect();
    for (const sql of ["begin", "update notes set text = 'draft' where id = 2", "rollback"]) await client.query(sql);
    client.release();
  },
  async long() {
    for (let count = 0; count < 11; count++) await db.query(`select id from notes where text = '${"x".repeat(100_000)}'`);
  },
  file: () => fs.readFileSync(process.env.FILE, "utf8"),
  header: (request) => request.headers.referer,
  headers: (request) => JSON.stringify({ ...request.headers }),
  address: (request) => request.headers["x-forwarded-for"],
  cookie: (request) => request.cookies.theme,
  parameter: (request) => request.query.page,
  async call({ query }) {
    const call = CLIENTS[process.env.CLIENT](query.url, query.method);
    return JSON.stringify(await call.catch(() => ({ failed: true })));
  },
};

express()
  .set("etag", false)
  .use(cookieParser())
  .all("/note/:id", async (request, response) => {
    response.set({ "cache-control": "max-age=60", "cdn-cache-control": "max-age=60" });
    response.send(await note(request.params.id));
  })
  .get("/stream", async (request, response) => {
    response.write("first ");
    await setTimeout(10);
    response.write(request.headers.referer);
    response.end();
  })
  .get("/gzipped", async (_, response) => response.set("content-encoding", "gzip").send(gzipSync(await note(1))))
  .get("/empty", (_, response) => response.sendStatus(204))
  .get("/events", (_, response) => response.type("text/event-stream").send("data: 1\n\n"))
  .get("/:page", async (request, response) => response.send((await PAGES[request.params.page]?.(request)) ?? "done"))
  .listen(process.env.PORT, "127.0.0.1");
