"use client";
import { useSearchParams } from "next/navigation";
import { useEffect } from "react";

export const Handed = () => null;
export const Hook = () => useSearchParams().get("gclid");
export function Effect() {
  const query = useSearchParams();
  useEffect(() => void (window.seenClick = query.get("gclid")), [query]);
  return null;
}
export const WholeHook = () => new URLSearchParams(useSearchParams()).get("gclid");
