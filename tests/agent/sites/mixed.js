// Only some of this site's pages go through Express, and each reads through one driver.
const http = require("node:http");
const express = require("express");
const pg = require("pg");

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const sql = import("postgres").then((postgres) => postgres.default(process.env.DATABASE_URL));
const READ = "select text from heads where id = 1";
const viaPg = async (_, response) => response.end((await pool.query(READ)).rows[0].text);

const pages = {
  "/pg": viaPg,
  "/postgres": async (_, response) => response.end((await (await sql).unsafe(READ))[0].text),
  "/express": express().use(viaPg),
};
const notFound = (_, response) => response.writeHead(404).end();
http
  .createServer((request, response) => (pages[request.url] ?? notFound)(request, response))
  .listen(process.env.PORT, "127.0.0.1");
