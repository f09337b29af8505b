from unstale.postgres.templates import template as template
