// Usage: node browse.js PORT. Takes steps from stdin, one a line, and answers each with a line of JSON.
const { execSync } = require("node:child_process");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

async function main() {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
    args: [
      `--host-resolver-rules=MAP site.test 127.0.0.1:${process.argv[2]}, MAP * ~NOTFOUND`,
      "--no-proxy-server",
    ],
  });
  for await (const line of createInterface({ input: process.stdin })) {
    const { start, clicks } = JSON.parse(line);
    // A new visitor, who has nothing in their browser's cache.
    const page = await browser.newPage();
    page.setDefaultTimeout(90_000);
    const [responses, errors, texts] = [[], [], []];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("response", (response) => {
      const { pathname } = new URL(response.url());
      const sent = response.request().headers();
      const kind = sent["next-router-prefetch"] ? "prefetch" : response.request().resourceType();
      if (/^\/(_next\/static|favicon)/.test(pathname)) return;
      responses.push({ path: pathname, kind, cache: response.headers()["cache-status"] });
    });
    await page.goto(`http://site.test${start}`, { waitUntil: "networkidle" });
    await page.waitForFunction(() => window.next?.router);
    texts.push(await page.innerText("body"));
    for (const [link, shown] of clicks) {
      await page.click(`a[href="${link}"]`);
      await page.waitForURL(`**${link}`);
      await page.waitForSelector(shown);
      texts.push(await page.innerText("body"));
    }
    await page.close();
    console.log(JSON.stringify({ responses, errors, texts }));
  }
  await browser.close();
}

main();
