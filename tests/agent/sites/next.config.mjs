// None of this is for the agent.
export default {
  experimental: { useCache: true },
  turbopack: { root: import.meta.dirname },
  rewrites: () => [
    { source: "/moved", has: [{ type: "cookie", key: "member" }], destination: "/account" },
    { source: "/moved", destination: "/authors/1" },
  ],
};
