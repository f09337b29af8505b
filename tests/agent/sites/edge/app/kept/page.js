// A shell that reads no rows, and that only the build can make. Its hole reads some.
import { cacheLife } from "next/cache";
import { cookies } from "next/headers";
import { Suspense } from "react";
import { Cached } from "../parts";

async function Shell() {
  "use cache";
  cacheLife({ revalidate: Infinity, expire: Infinity });
  return process.env.NEXT_PHASE === "phase-production-build" ? "from the build" : "no posts";
}

async function Hole() {
  await cookies();
  return <Cached id="8" />;
}

// A slow build gets further into a hole than a later prerender does, and keeps that result with the shell.
async function ReachedByTheBuild() {
  if (process.env.NEXT_PHASE === "phase-production-build") await Cached({ id: "9" });
  await cookies();
  return Cached({ id: "9" });
}

export default function Kept() {
  return (
    <main>
      <Shell />
      <Suspense>
        <Hole />
      </Suspense>
      <Suspense>
        <ReachedByTheBuild />
      </Suspense>
    </main>
  );
}
