// A site whose pages read a row, and something else beside it.
const fs = require("node:fs");
const { generateKeyPairSync, createHmac } = require("node:crypto");
const { promisify } = require("node:util");
const express = require("express");
const jwt = require("jsonwebtoken");
const pg = require("pg");

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const folder = process.env.CONTENT;
const post = `${folder}/post.md`;
const secret = Buffer.alloc(32);
const pair = generateKeyPairSync("ec", { namedCurve: "P-256" });
const token = jwt.sign({}, secret, { expiresIn: "2h" });
const pairsToken = jwt.sign({}, pair.privateKey, { algorithm: "ES256", expiresIn: "2h" });

const inputs = {
  read: () => fs.readFileSync(post, "utf8"),
  "read-callback": () => promisify(fs.readFile)(post, "utf8"),
  "read-import": async () => (await import("node:fs/promises")).readFile(post, "utf8"),
  stream: async () => (await fs.createReadStream(post, "utf8").toArray()).join(""),
  html: () => fs.readFileSync(`${__dirname}/views/about.html`, "utf8"),
  list: () => fs.readdirSync(folder),
  exists: async () => (await import("node:fs")).existsSync(`${folder}/closed`),
  "exists-callback": () => promisify(fs.exists)(post),
  stat: async () => (await fs.promises.stat(post)).size,

  nothing: () => "",
  template: () => promisify(app.render.bind(app))("page.ejs", { text: "hello" }),
  code: async () => [typeof require("knex"), typeof (await import("kysely"))],
  manifest: () => fs.readFileSync(`${__dirname}/package.json`).length,
  write: () => fs.appendFileSync(`${folder}/visits.log`, "."),
  "lasting-token": () => jwt.verify(jwt.sign({ user: 1 }, secret), secret),
  digest: () => createHmac("sha256", secret).update("a cookie").digest("hex"),

  sign: () => jwt.sign({}, secret, { expiresIn: "2h" }),
  verify: () => jwt.verify(token, secret),
  "sign-pair": () => jwt.sign({}, pair.privateKey, { algorithm: "ES256", expiresIn: "2h" }),
  "verify-pair": () => jwt.verify(pairsToken, pair.publicKey),
  async "jose-sign"() {
    const { SignJWT } = await import("jose");
    return new SignJWT({}).setProtectedHeader({ alg: "HS256" }).setExpirationTime("2h").sign(secret);
  },
  "jose-verify": async () => (await import("jose")).jwtVerify(pairsToken, pair.publicKey),
  "signed-url": () => createHmac("sha256", secret).update("AWS4-HMAC-SHA256\n20300101T000000Z\n").digest("hex"),
};

const app = express().set("views", `${__dirname}/views`).use(express.static(folder));
app.get("/:input", async ({ params }, response) => {
  await pool.query("select text from heads where id = 1");
  response.json([await inputs[params.input]()]);
});
app.listen(process.env.PORT, "127.0.0.1");
