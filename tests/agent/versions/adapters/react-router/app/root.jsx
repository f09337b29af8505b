import { Outlet, Scripts } from "react-router";

export default () => (
  <html>
    {/* With no head, React sends nothing until the whole page is ready. */}
    <head />
    <body>
      <Outlet />
      <Scripts />
    </body>
  </html>
);
