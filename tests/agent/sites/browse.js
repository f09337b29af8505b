// Usage: node browse.js PORT. Takes steps from stdin, one a line, and answers each with a line of JSON.
const { execSync } = require("node:child_process");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

// Takes a visitor through a Next.js site.
async function tour(page, start, clicks) {
  const [responses, texts] = [[], []];
  page.on("response", (response) => {
    const { pathname } = new URL(response.url());
    const sent = response.request().headers();
    const kind = sent["next-router-prefetch"] ? "prefetch" : response.request().resourceType();
    if (/^\/(_next\/static|favicon)/.test(pathname)) return;
    responses.push({ path: pathname, kind, cache: response.headers()["cache-status"] });
  });
  await page.goto(start, { waitUntil: "networkidle" });
  await page.waitForFunction(() => window.next?.router);
  texts.push(await page.innerText("body"));
  for (const [link, shown] of clicks) {
    const anchor = `a[href="${link}"]`;
    // Until React has taken the link over, a click would load a whole document.
    await page.waitForFunction(
      (a) => Object.keys(document.querySelector(a) ?? {}).some((key) => key.startsWith("__reactProps")),
      anchor,
    );
    await page.click(anchor);
    await page.waitForURL(`**${link}`);
    await page.waitForSelector(shown);
    texts.push(await page.innerText("body"));
  }
  return { responses, texts };
}

async function main() {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
    ignoreDefaultArgs: ["--disable-back-forward-cache"], // people's browsers have that cache
    args: [
      `--host-resolver-rules=MAP site.test 127.0.0.1:${process.argv[2]}, MAP * ~NOTFOUND`,
      "--no-proxy-server",
    ],
  });
  let page;
  const errors = [];
  for await (const line of createInterface({ input: process.stdin })) {
    const [step, ...args] = JSON.parse(line);
    let result;
    if (step === "visitor") {
      // A new one, who has nothing in their browser's cache.
      await page?.close();
      page = await browser.newPage({ baseURL: "http://site.test", ...args[0] });
      page.setDefaultTimeout(90_000);
      page.on("pageerror", (error) => errors.push(error.message));
    } else {
      result = await (step === "tour" ? tour(page, ...args) : page[step](...args));
    }
    console.log(JSON.stringify({ result, errors }));
  }
  await browser.close();
}

main();
