import Post from "./post";

// Nothing here needs a request, so left alone Next.js would render it once, in the build.
export default function Home() {
  return <Post slug="hello" />;
}
