// All of it is prerendered.
import { unstable_cache } from "next/cache";
import Link from "next/link";
import { read } from "../../../../lib/rows";

const tail = unstable_cache((id) => read("tails", id));

async function Head({ params }) {
  "use cache"; // a promise among the arguments gives the key another form
  return read("heads", (await params).id);
}

export const generateStaticParams = () => [{ id: "2" }];

export default async function Whole({ params }) {
  return (
    <main>
      <h2>
        <Head params={params} /> {await tail((await params).id)}
      </h2>
      <Link href="/any/3">Next</Link>
    </main>
  );
}
