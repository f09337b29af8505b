// None of this is for the agent.
export default {
  experimental: { useCache: true },
  turbopack: { root: import.meta.dirname },
  rewrites: () => [
    { source: "/moved", has: [{ type: "cookie", key: "member" }], destination: "/account" },
    { source: "/moved", has: [{ type: "query", key: "gclid" }], destination: "/authors/2" },
    { source: "/moved", destination: "/authors/1" },
    { source: "/invited/:code", destination: "/built" },
    { source: "/guarded/moved", missing: [{ type: "header", key: "DNT" }], destination: "/authors/1" },
  ],
  redirects: () => [
    { source: "/authors/2", has: [{ type: "query", key: "utm_term" }], destination: "/", permanent: false },
  ],
};
