import { dirname } from "node:path";

// The packages are in the folder above.
export default { outputFileTracingRoot: dirname(import.meta.dirname) };
