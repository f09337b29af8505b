// An API under /api, and a front end under /page that fetches from the one at API.
const http = require("node:http");
const { text } = require("node:stream/consumers");
const compression = require("compression");
const express = require("express");
const { Pool } = require("pg");

const db = new Pool({ connectionString: process.env.DATABASE_URL });
const API = process.env.API;
const authorization = "a-token-of-the-front-end";

const head = async (id) => (await db.query("select text from heads where id = $1", [id])).rows[0]?.text;
const ask = async (path, init) => (await fetch(API + path, { headers: { authorization }, ...init })).text();

const api = express()
  .use(compression({ threshold: 0 }))
  .get("/remembered", (_, response) => response.send("from memory"))
  .get("/down", (_, response) => response.sendStatus(503))
  .use(async (request, response, next) => {
    const { rowCount } = await db.query("select 1 from tokens where token = $1", [request.headers.authorization]);
    // What an API reads of its request is no visitor's.
    if (rowCount && !request.headers.cookie && !request.headers["x-forwarded-for"]) next();
    else response.status(401).send("refused");
  })
  .get("/heads/:id", async (request, response) => response.send(await head(request.params.id)))
  .get("/aged", (_, response) => response.set("age", "5").send("from memory"))
  .get("/moved/:id", (request, response) => response.redirect(`/api/heads/${request.params.id}`))
  .post("/graphql", express.text(), async (request, response) => response.send(await head(request.body)))
  .get("/onward/:id", async (request, response) => response.send(await ask(`/api/heads/${request.params.id}`)));

const CALLS = {
  fetch: (id) => ask(`/api/heads/${id}`),
  moved: (id) => ask(`/api/moved/${id}`),
  post: (id) => ask("/api/graphql", { method: "POST", body: id }),
  onward: (id) => ask(`/api/onward/${id}`),
  http: (id) =>
    new Promise((resolve, reject) => {
      http.get(`${API}/api/heads/${id}`, { headers: { authorization } }, resolve).on("error", reject);
    }).then(text),
  remembered: () => ask("/api/remembered"),
  aged: () => ask("/api/aged"),
  down: () => ask("/api/down"),
  elsewhere: async () => (await fetch(`${API.replace("127.0.0.1", "localhost")}/api/remembered`)).text(),
};

express()
  .use("/api", api)
  .get("/page/:call/:id", async ({ params }, response) => {
    response.send(await CALLS[params.call](params.id).catch(() => "sorry"));
  })
  .listen(process.env.PORT, "127.0.0.1");
