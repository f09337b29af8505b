import { read } from "../../lib/rows";

export const getStaticPaths = () => ({ paths: ["/static/4"], fallback: true });
export const getStaticProps = async ({ params }) => ({ props: { text: await read("heads", params.id) } });

export default function Static({ text }) {
  return <p>{text ?? "Loading"}</p>;
}
