export const dynamic = "force-dynamic";

export default function Guarded() {
  return <p>Admitted</p>;
}
