"use strict";
// NODE_OPTIONS="--require unstale/register" runs this before the site's own code.

const MIN_SECRET_LENGTH = 16;
const STARTED = Symbol.for("unstale.agent"); // a second copy of the package must not hook anything again
const secret = process.env.UNSTALE_AGENT_SECRET;

if (secret && secret.length < MIN_SECRET_LENGTH) {
  process.emitWarning(`unstale is off: UNSTALE_AGENT_SECRET needs at least ${MIN_SECRET_LENGTH} characters`);
} else if (secret && !(STARTED in process)) {
  Object.defineProperty(process, STARTED, { value: true });
  require("./lib/sockets").hookSockets();
  require("./lib/services").hookServices();
  require("./lib/watching").hookClone();
  require("./lib/integration").install(require("./lib/integrations").INTEGRATIONS);
  require("./lib/server").hookServers();
  require("node:module").syncBuiltinESMExports(); // or `import { readFile }` could miss its hook
}
