import { look } from "../../looks.js";

export const loader = ({ params, request }) => look(params.at, { request });
export default ({ loaderData }) => loaderData;
