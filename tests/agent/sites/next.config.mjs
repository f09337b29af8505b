// Neither is for the agent: one allows "use cache", and the other keeps the build inside this folder.
export default { experimental: { useCache: true }, turbopack: { root: import.meta.dirname } };
