const cookieParser = require("cookie-parser");
const express = require("express");
const { Pool } = require("pg");

const db = new Pool({ connectionString: process.env.DATABASE_URL });

express()
  .use(cookieParser())
  .get(["/", "/blog/:slug"], async (request, response) => {
    const { rows } = await db.query("select title from posts where slug = $1", [request.params.slug ?? "hello"]);
    response.json({ title: rows[0].title, visitor: request.cookies.session });
  })
  .listen(process.env.PORT, "127.0.0.1");
