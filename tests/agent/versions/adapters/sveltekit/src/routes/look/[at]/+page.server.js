import { look } from "../../../../../looks.js";

export const load = async (event) => ({ text: await look(event.params.at, event) });
