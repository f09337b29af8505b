import { data } from "../../lib/data";

export async function GET(request) {
  return Response.json({ reader: request.cookies.get("session")?.value, ...(await data().author(1)) });
}
