export { default } from "../../head";

export const generateStaticParams = () => [];
