export { default } from "../../blog";

export const revalidate = 3600;
export const generateStaticParams = () => [];
