"use client";

export default function Client() {
  return <p>The browser gets its searchParams</p>;
}
