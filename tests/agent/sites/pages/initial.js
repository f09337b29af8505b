export default function Initial({ source }) {
  return <p>{source}</p>;
}

Initial.getInitialProps = ({ query }) => ({ source: query.utm_source ?? "" });
