import { Outlet, Scripts } from "react-router";

export default () => (
  <html>
    <body>
      <Outlet />
      <Scripts />
    </body>
  </html>
);
