// A site that knows nothing of the cache. It reads through every driver, each with a pool of two.
const { execFile } = require("node:child_process");
const net = require("node:net");
const { promisify } = require("node:util");
const compression = require("compression");
const cookieParser = require("cookie-parser");
const express = require(process.env.EXPRESS ?? "express");
const pg = require("pg");

const url = process.env.SITE_DATABASE_URL ?? process.env.DATABASE_URL;
const newPool = (options) => new pg.Pool({ connectionString: url, max: 2, ...options }).on("error", () => {});
const pool = newPool().on("connect", (client) => client.on("error", () => {}));
const select = (table) => `select text from ${table} where id = $1`;

const viaPostgres = async (name, options) => {
  const sql = (await import(name)).default(url, { max: 2, ...options });
  return async (table, id) => (await sql`select text from ${sql(table)} where id = ${id}`)[0];
};

// Each makes a function that reads one row.
const drivers = {
  pg: () => async (table, id) => (await pool.query(select(table), [id])).rows[0],
  "pg-callbacks": () => (table, id) =>
    new Promise((resolve) =>
      pool.connect((_, client, release) =>
        client.query("select 1", () =>
          client.query({ name: table, text: select(table), values: [id] }, (_, result) => {
            release();
            resolve(result.rows[0]);
          }),
        ),
      ),
    ),
  "pg-one-client": () => {
    const client = new pg.Client(url).on("error", () => {});
    return async (table, id) => {
      client.connect().catch(() => {}); // as some sites do, to be sure
      return (await client.query(select(table), [id])).rows[0];
    };
  },
  "pg-cursor": () => async (table, id) => {
    const client = await pool.connect();
    const cursor = client.query(new (require("pg-cursor"))(select(table), [id]));
    const [row] = await cursor.read(1);
    await cursor.close();
    client.release();
    return row;
  },
  postgres: () => viaPostgres("postgres"),
  "postgres-3": () => viaPostgres("postgres3"),
  // PgBouncer 1.18 can lose statements that this driver pipelines, with or without the agent.
  "postgres-unprepared": () => viaPostgres("postgres", { prepare: false, max_pipeline: 1 }),
  // These two always give up waiting: for a connection, and for an answer.
  "pg-full-pool": () => {
    const full = newPool({ max: 1, connectionTimeoutMillis: 20 });
    return () => full.connect().then(() => full.connect());
  },
  "pg-timed": () => () => pool.query({ text: "select pg_sleep(20)", query_timeout: 20 }),
  drizzle() {
    const { eq } = require("drizzle-orm");
    const { integer, pgTable, text } = require("drizzle-orm/pg-core");
    const db = require("drizzle-orm/node-postgres").drizzle(newPool());
    return async (name, id) => {
      const table = pgTable(name, { id: integer(), text: text() });
      return (await db.select().from(table).where(eq(table.id, id)))[0];
    };
  },
  knex() {
    const knex = require("knex")({ client: "pg", connection: url, pool: { min: 0, max: 2 } });
    return (table, id) => knex.transaction((within) => within(table).where({ id }).first("text"));
  },
  async kysely() {
    const { Kysely, PostgresDialect } = await import("kysely");
    const db = new Kysely({ dialect: new PostgresDialect({ pool: newPool() }) });
    return (table, id) => db.selectFrom(table).select("text").where("id", "=", id).executeTakeFirst();
  },
  prisma() {
    const { PrismaPg } = require("@prisma/adapter-pg");
    const prisma = new (require("@prisma/client").PrismaClient)({ adapter: new PrismaPg(newPool()) });
    return (table, id) => prisma[table].findUnique({ where: { id } });
  },
};
// The ways to wait for a query of postgres.js.
const waits = {
  plain: async (sql, query) => (await query(sql))[0],
  transaction: (sql, query) => sql.begin(async (within) => (await query(within))[0]),
  each: (sql, query) => new Promise((resolve) => query(sql).forEach(resolve)),
  async cursor(sql, query) {
    for await (const [row] of query(sql).cursor()) return row;
  },
};
for (const name of ["postgres", "postgres3"]) {
  for (const [way, wait] of Object.entries(waits)) {
    drivers[`${name}-${way}`] = async () => {
      const sql = (await import(name)).default(url, { max: 2 });
      return (table, id) => wait(sql, (on) => on`select text from ${sql(table)} where id = ${id}`);
    };
  }
}
const readers = {};
const head = async (id = 1) => (await pool.query(select("heads"), [id])).rows[0].text;

const app = express();
if (process.env.OWN_PARSER) app.set("query parser", (text) => new URLSearchParams(text ?? ""));
app.use(compression({ threshold: 0 }), cookieParser(), express.static(`${__dirname}/prisma`));

app.get("/rows/:driver/:id", async ({ params }, response) => {
  const read = await (readers[params.driver] ??= drivers[params.driver]());
  const first = await read("heads", Number(params.id));
  const second = await read("tails", Number(params.id));
  response.send(`${first.text} ${second.text}`);
});

app.get("/sorry/:driver", async ({ params }, response) => {
  const read = await (readers[params.driver] ??= drivers[params.driver]());
  response.send((await read("heads", 1).catch(() => ({ text: "sorry" }))).text);
});

app.get("/postgres/:name", async ({ params, query }, response) => {
  const sql = (await import(params.name)).default(url, { max: 1 });
  response.json(await sql.unsafe(query.run, [1], { prepare: true }));
  await sql.end();
});

// What libraries send through pg's connection, by themselves.
const messages = {
  copy: (connection) => connection.query("copy tails from stdin"),
  parse: (connection) => (
    connection.parse({ text: "select text from heads where id = 1" }),
    connection.sync()
  ),
  bind: (connection) => (connection.bind(), connection.execute(), connection.sync()),
};
const send = (client, submit) =>
  new Promise((resolve, reject) => {
    const rows = [];
    client.query({
      submit(connection) {
        submit(connection);
      },
      handleCopyInResponse(connection) {
        // As pg-copy-streams does, it writes the head of a message apart from the body.
        for (const part of ["d\0\0\0\x0b", "51\tn", "ew\nc\0\0\0\x04"])
          connection.stream.write(Buffer.from(part));
      },
      handleDataRow: ({ fields }) => rows.push(fields),
      handleCommandComplete() {},
      handleReadyForQuery: () => resolve({ rows }),
      handleError: reject,
    });
  });

// Runs whatever the test asks for, on one connection. What is `held` stays open for the next request.
let held;
app.get("/sql", async ({ query }, response) => {
  const client = held ?? (await pool.connect());
  let rows;
  for (const text of Array(Number(query.times ?? 1))
    .fill(query.run)
    .flat()) {
    const values = query.values && JSON.parse(query.values);
    rows = await (text in messages ? send(client, messages[text]) : client.query(text, values)).then(
      (result) => result.rows,
      () => "sorry",
    );
  }
  held = query.hold ? client : void client.release();
  response.json(rows);
});

// The ways to send a body.
const ways = {
  whole: (response, text) => response.end(text),
  parts(response, text) {
    response.writeHead(200, "Fine", ["link", "<a>", "link", "<b>", "content-type", "text/plain"]);
    response.write(Buffer.from(text));
    setTimeout(() => response.end("00", "hex", () => {}), 20);
  },
  gzipped: (response, text) =>
    response.set("content-encoding", "gzip").end(require("node:zlib").gzipSync(text)),
  empty: (response) => response.status(204).end(),
  broken(response, text) {
    response.write(text);
    setTimeout(() => response.destroy(), 20);
  },
  private: (response, text) =>
    response.set("cache-control", "private, no-cache, no-store, max-age=0, must-revalidate").send(text),
};
app.get("/sent/:way", async ({ params }, response) => ways[params.way](response, await head()));

// The ways to look at a request, and at other services.
const self = () => `http://127.0.0.1:${process.env.PORT}/sent/empty`;
const looks = {
  nothing: () => "",
  cookie: (request) => request.cookies.session,
  jar: (request) => Object.keys(request.cookies),
  "jar-copy": ({ cookies }) => [structuredClone(cookies), structuredClone({ inside: [cookies] })],
  "cookie-header": (request) => request.get("cookie"),
  language: (request) => request.acceptsLanguages("en", "fr"),
  country: (request) => "cf-ipcountry" in request.headers,
  address: (request) => request.headers["x-forwarded-for"]?.length > 0,
  viewer: (request) => request.get("cloudfront-viewer-address"),
  tracing: (request) => request.get("x-request-id"),
  copy: (request) => structuredClone(request.headers),
  "around-copy": ({ headers }) => [headers["x-request-id"], { ...headers }, headers.dnt],
  "address-and-via": ({ headers }) => [headers.via, headers["x-forwarded-for"]],
  // As the adapters of frameworks on the Fetch API do.
  "fetch-api": ({ headers }) => new Request(self(), { headers }).headers.get("accept"),
  "fetch-api-address": ({ headers }) => new Request(self(), { headers }).headers.get("x-forwarded-for"),
  "fetch-api-loop": ({ headers }) => Object.fromEntries(new Headers(headers))["x-forwarded-for"]?.length,
  parameter: (request) => request.query.utm_source,
  "own-parser": (request) => request.query.get("utm_source"),
  path: (request) => request.path,
  query: (request) => structuredClone(request.query),
  url: (request) => request.url,
  "original-url": (request) => request.originalUrl,
  parsed: (request) => require("parseurl")(request).query,
  // As axios and got ask, before they take an object for headers.
  plain: (request) => Object.getPrototypeOf(Object.getPrototypeOf(request.headers)) === null,
  added: ({ headers }) => ((headers.added = "1"), [Object.hasOwn(headers, "added"), "added" in {}]),
  owned: ({ headers }) => headers.hasOwnProperty("cookie") && headers.cookie,
  raw: (request) => request.rawHeaders,
  distinct: (request) => request.headersDistinct.dnt,
  fetch: async () => (await fetch(self())).status,
  http: () =>
    new Promise((resolve) => require("node:http").get(self(), (got) => resolve(got.resume().statusCode))),
  process: async () => (await promisify(execFile)("true")).stdout,
  redis: () =>
    new Promise((resolve) => {
      const socket = net.connect(new URL(process.env.REDIS_URL).port, "127.0.0.1");
      socket.once("data", (data) => resolve(socket.end() && String(data))).write("PING\r\n");
    }),
};
app.get("/look/:at", async (request, response) => {
  response.json([await head(), await looks[request.params.at](request)]);
});

// It looks things up only after its first part has gone.
app.get("/late/:at", async (request, response) => {
  response.type("text/html").write(await head());
  response.flush();
  await pool.query(select("tails"), [1]);
  response.write(` ${looks[request.params.at](request)}`);
  response.flush();
  response.end(` ${request.cookies.last}`);
});

// Its second part waits for a row that the test can lock, and depends on the visitor's country.
app.get("/countries", async (request, response) => {
  response.type("text/html").write(await head());
  await pool.query(select("tails"), [1]);
  const own = request.get("cf-ipcountry");
  const option = (country) => `<option${country === own ? " selected" : ""}>${country}`;
  response.end(["FR", "DE"].map(option).join(""));
});

app.use(
  "/mounted",
  express.Router().get("/page", async (_, response) => response.send(await head())),
);

app.listen(process.env.PORT, "127.0.0.1");
