export default [
  { path: "look/:at", file: "look.jsx" },
  { path: "stream", file: "stream.jsx" },
];
