import { setTimeout } from "node:timers/promises";
import { Suspense } from "react";

import Post from "./post";

async function SlowPost() {
  await setTimeout(200);
  return <Post slug="hello" />;
}

// It is streamed, as a page with a slow part usually is.
export default function Home() {
  return (
    <Suspense fallback={<p>Loading</p>}>
      <SlowPost />
    </Suspense>
  );
}
