import { connection } from "next/server";
import Latest from "./latest";

export default async function Home() {
  await connection();
  return <Latest />;
}
