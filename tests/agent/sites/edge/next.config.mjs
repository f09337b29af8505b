import { dirname } from "node:path";

// The first two are as create-next-app writes them.
export default {
  cacheComponents: true,
  partialPrefetching: true,
  turbopack: { root: dirname(import.meta.dirname) },
};
