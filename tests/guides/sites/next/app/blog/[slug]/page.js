import { cookies } from "next/headers";
import Post from "../../post";

export default async function Page({ params }) {
  return (
    <main>
      <Post slug={(await params).slug} />
      <p>{(await cookies()).get("session")?.value}</p>
    </main>
  );
}
