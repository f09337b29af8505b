export { default } from "../../members/page";

export const dynamic = "force-dynamic";
