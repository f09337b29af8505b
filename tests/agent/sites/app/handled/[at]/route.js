import { data } from "../../../lib/data";
import { look } from "../../../lib/handlers";

export async function GET(request) {
  return Response.json([await data().author(1), await look(request)]);
}
