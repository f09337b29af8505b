export { default } from "../../blog";

export const revalidate = 30;
export const generateStaticParams = () => [];
