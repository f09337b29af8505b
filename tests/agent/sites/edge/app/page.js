import Link from "next/link";

export default function Home() {
  return ["/partly/1", "/whole/2", "/any/3"].map((path) => (
    <Link key={path} href={path}>
      {path}
    </Link>
  ));
}
