// A site whose pages each have something in their way, for `unstale doctor` to find.
const { readFileSync } = require("node:fs");
const express = require("express");
const pg = require("pg");
const postgres = require("postgres").default;

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const sql = postgres(process.env.DATABASE_URL);
const app = express();
const head = async () => (await pool.query("select text from heads where id = 1")).rows[0].text;

app.get("/", async (request, response) => {
  request.get("user-agent"); // as for statistics
  const links = ["counted", "served", "notice", "local", "captcha"].map((name) => `<a href="/${name}">${name}</a>`);
  response.send(`${await head()} ${links.join("")}`);
});

app.get("/counted", async (request, response) => {
  await pool.query("insert into visits values (1)");
  response.send(`${await head()} <p>Rendered at ${new Date().toISOString()}</p>`);
});

app.get("/captcha", async (request, response) => {
  const key = Math.random().toString().slice(2);
  await pool.query("insert into captchas values ($1)", [key]);
  response.send(`${await head()} <img src="/captcha/${key}.png">`);
});

app.get("/served", async (request, response) => {
  const [{ version }] = await sql`select version from ${sql("releases")}`;
  response.send(version);
});

app.get("/notice", async (request, response) => {
  response.send(`${await head()} ${readFileSync(process.env.NOTICE, "utf8")}`);
});

app.get("/local", async (request, response) => {
  const isLocal = request.ip === "192.0.2.1";
  response.cookie("seen", String(Math.random()));
  response.send(`${await head()} ${isLocal}`);
});

app.listen(process.env.PORT, "127.0.0.1");
