import { head, tail } from "../../../../looks.js";

export const load = async () => ({ first: await head(), second: tail() });
