import { cookies } from "next/headers";
import { Suspense } from "react";
import { data } from "../../lib/data";

// It looks at the session only after the first part of the page has been sent.
async function Visitor() {
  await new Promise((resolve) => setTimeout(resolve, 50));
  const { title } = await data().post("post-1");
  return <p>{`${title} for ${(await cookies()).get("session")?.value ?? "a stranger"}`}</p>;
}

export const dynamic = "force-dynamic";

export default function Account() {
  return (
    <Suspense fallback="…">
      <Visitor />
    </Suspense>
  );
}
