export default function Guarded() {
  return <p>Admitted</p>;
}
