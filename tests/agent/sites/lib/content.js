// Pages that need what only the build had, and that hide its lack as blogs do.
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

/** Has the site serve another request, which runs SQL. */
const anotherRequest = () =>
  new Promise((resolve) => {
    get(`http://127.0.0.1:${process.env.PORT}/old/post-1`, (got) => got.resume().on("end", resolve));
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
  // It runs SQL only while the file says so.
  branch: () => (file() === "open" ? read("heads", 6) : (file() ?? "closed")),
};

export const KINDS = Object.keys(kinds);
export const content = (kind) => kinds[kind]();
