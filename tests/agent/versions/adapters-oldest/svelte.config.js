// This version of SvelteKit takes no settings from Vite's.
import adapter from "@sveltejs/adapter-node";

export default { kit: { adapter: adapter() } };
