import { cookies } from "next/headers";
import { Suspense } from "react";
import Post from "../../post";

async function Content({ params }) {
  return (
    <main>
      <Post slug={(await params).slug} />
      <p>{(await cookies()).get("session")?.value}</p>
    </main>
  );
}

export default function Page({ params }) {
  return (
    <Suspense>
      <Content params={params} />
    </Suspense>
  );
}
