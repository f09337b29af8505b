import { appendFileSync } from "node:fs";

export default function Layout({ children }) {
  if (process.env.RENDERS) appendFileSync(process.env.RENDERS, "."); // the benchmark counts them
  return (
    <html lang="en">
      <body>{children}</body>
    </html>
  );
}
