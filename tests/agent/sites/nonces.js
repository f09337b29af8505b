// Each path makes its CSP nonce in another way.
const crypto = require("node:crypto");
const { promisify } = require("node:util");

const fixed = crypto.randomBytes(16).toString("hex");
const ways = {
  "/bytes": () => crypto.randomBytes(32).toString("hex"),
  "/callback": async () => (await promisify(crypto.randomBytes)(16)).toString("base64"),
  "/uuid": () => crypto.randomUUID(),
  "/web-uuid": () => btoa(globalThis.crypto.randomUUID()),
  "/web-values": () => Buffer.from(globalThis.crypto.getRandomValues(new Uint8Array(16))).toString("base64"),
  "/fixed": () => fixed,
};

require("node:http")
  .createServer(async (request, response) => {
    const nonce = await ways[request.url]?.();
    response.setHeader("content-security-policy", `script-src 'nonce-${nonce}'`);
    response.write(`<script nonce="${nonce}">`);
    response.end("</script>");
  })
  .listen(process.env.PORT, "127.0.0.1");
