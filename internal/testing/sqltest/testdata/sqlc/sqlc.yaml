# Run `sqlc generate` here after a change.
version: "2"
sql:
  - {engine: postgresql, schema: schema.sql, queries: postgresql/queries.sql, gen: {go: {package: postgresql, out: postgresql, emit_prepared_queries: true, omit_unused_structs: true}}}
  - {engine: postgresql, schema: schema.sql, queries: pgx/queries.sql, gen: {go: {package: pgx, out: pgx, sql_package: pgx/v5, omit_unused_structs: true}}}
  - {engine: mysql, schema: schema.sql, queries: mysql/queries.sql, gen: {go: {package: mysql, out: mysql, emit_prepared_queries: true, omit_unused_structs: true}}}
  - {engine: sqlite, schema: schema.sql, queries: sqlite/queries.sql, gen: {go: {package: sqlite, out: sqlite, emit_prepared_queries: true, omit_unused_structs: true}}}
