import { look } from "../../../../../looks.js";

export const GET = async (event) => new Response(await look(event.params.at, event));
