// Pages that need what only the build had, and that hide its lack as blogs do.
import { subscribe } from "node:diagnostics_channel";
import { readFileSync } from "node:fs";
import { get } from "node:http";
import { read } from "./rows";

const isBuild = () => process.env.NEXT_PHASE === "phase-production-build";

function file() {
  try {
    return isBuild() ? "from the build" : readFileSync(/* turbopackIgnore: true */ process.env.POST, "utf8");
  } catch {
    return undefined;
  }
}

/** Waits until the site has served a whole other request. The first to end may have begun before this one. */
const anotherRequest = () =>
  new Promise((resolve) => {
    let ended = 0;
    subscribe("http.server.response.finish", () => ++ended === 2 && resolve());
  });

/** Gives the text of an API that is not followed. */
const fromApi = () =>
  new Promise((resolve) => {
    get(process.env.UNFOLLOWED_API, { agent: false }, (got) => got.setEncoding("utf8").once("data", resolve));
  });

/** Each gives the page's text, or nothing for a 404. */
const kinds = {
  file,
  variable: () => (isBuild() ? "from the build" : "no posts"),
  moved: () => (isBuild() ? "from the build" : "moved"),
  "file-and-row": async () => {
    const [row, text] = [await read("heads", 5), file()];
    return text && `${text}, ${row}`;
  },
  apology: () => (isBuild() ? "from the build" : read("absent", 1).catch(() => "sorry")),
  busy: () => (isBuild() ? "from the build" : anotherRequest().then(() => "no posts")),
  api: () => (isBuild() ? "from the build" : fromApi()),
  // It runs SQL only while the file says so.
  branch: () => (file() === "open" ? read("heads", 6) : (file() ?? "closed")),
};

export const KINDS = Object.keys(kinds);
export const content = (kind) => kinds[kind]();
