// A shell for each id, with a hole for the visitor.
import Link from "next/link";
import { Suspense } from "react";
import { Cached, Visitor } from "../../parts";

export const generateStaticParams = () => [{ id: "1" }];

export default async function Partly({ params }) {
  return (
    <main>
      <Cached id={(await params).id} />
      <Suspense>
        <Visitor />
      </Suspense>
      <Link href="/whole/2">Next</Link>
    </main>
  );
}
