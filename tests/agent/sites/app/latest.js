import Link from "next/link";
import { data } from "../lib/data";

export default async function Latest() {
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
