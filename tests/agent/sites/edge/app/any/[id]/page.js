// One shell for every id. Its hole uses the cache too.
import { Suspense } from "react";
import { Cached, Visitor } from "../../parts";

async function Own({ params }) {
  return <Cached id={(await params).id} />;
}

export default function Any({ params }) {
  return (
    <article>
      <Cached id="40" />
      <Suspense>
        <Own params={params} />
        <Visitor />
      </Suspense>
    </article>
  );
}
