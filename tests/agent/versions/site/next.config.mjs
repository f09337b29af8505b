import { dirname } from "node:path";

export default {
  outputFileTracingRoot: dirname(import.meta.dirname), // the packages are in the folder above
  rewrites: async () => [{ source: "/invited/:code", destination: "/built" }],
};
