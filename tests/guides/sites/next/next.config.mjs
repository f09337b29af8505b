// As create-next-app writes it.
const nextConfig = {
  cacheComponents: true,
  partialPrefetching: true,
};

export default nextConfig;
