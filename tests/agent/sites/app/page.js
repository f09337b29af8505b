import Link from "next/link";
import { connection } from "next/server";
import { data } from "../lib/data";

export default async function Latest() {
  await connection();
  return (
    <ul>
      {(await data().latest()).map(({ slug, title }) => (
        <li key={slug}>
          <Link href={`/posts/${slug}`}>{title}</Link>
        </li>
      ))}
    </ul>
  );
}
