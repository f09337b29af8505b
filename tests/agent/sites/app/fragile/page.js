import { Suspense } from "react";
import { data } from "../../lib/data";

async function Title() {
  const { title } = await data().post("post-1");
  if (title === "Broken") throw new Error("a fault after the head was sent");
  return <h1>{title}</h1>;
}

export const dynamic = "force-dynamic";

export default function Fragile() {
  return (
    <Suspense fallback="…">
      <Title />
    </Suspense>
  );
}
