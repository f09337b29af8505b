export { default } from "../../head";
