import { read } from "../../../lib/rows";

export const dynamic = "force-static";
export const GET = async () => new Response(await read("heads", 3));
